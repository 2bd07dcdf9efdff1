#include "compat/lazy_handle.hpp"

#include <vector>

namespace ferry {
namespace {

std::mutex forgetting_mutex;
auto* const to_forget = new std::vector<std::function<void()>>;

}  // namespace

void at_end_of_host_mpi(std::function<void()> forget) {
  const std::lock_guard lock(forgetting_mutex);
  to_forget->push_back(std::move(forget));
}

void forget_host_objects() {
  std::unique_lock lock(forgetting_mutex);
  const auto all = std::exchange(*to_forget, {});
  lock.unlock();
  for (const auto& forget : all) forget();
}

}  // namespace ferry
