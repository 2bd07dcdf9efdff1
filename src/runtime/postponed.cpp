#include "runtime/postponed.hpp"

#include <mutex>
#include <utility>
#include <vector>

namespace ferry {
namespace {

std::mutex postponed_mutex;
auto* const postponed = new std::vector<std::function<void()>>;

}  // namespace

void postpone(std::function<void()> work) {
  const std::lock_guard lock(postponed_mutex);
  postponed->push_back(std::move(work));
  any_postponed = true;
}

void run_postponed() {
  std::unique_lock lock(postponed_mutex);
  const auto all = std::exchange(*postponed, {});
  any_postponed = false;
  lock.unlock();
  for (const auto& work : all) work();
}

}  // namespace ferry
