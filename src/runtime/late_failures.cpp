#include "runtime/late_failures.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "runtime/communicator.hpp"
#include "runtime/errors.hpp"
#include "support/lock.hpp"

namespace ferry {
namespace {

struct LateFailure {
  Topic communicator;
  std::exception_ptr failure;
};

std::mutex late_failures_mutex;
auto* const late_failures = new std::vector<LateFailure>;

MPI_Comm handle_with_id(Topic id) {
  const Lock lock;
  const Communicator* const communicator = id != 0 ? Communicator::with_id(id) : nullptr;
  return communicator != nullptr ? communicator->handle() : MPI_COMM_WORLD;
}

}  // namespace

void report_late_failure(Topic communicator, std::exception_ptr failure) noexcept {
  const std::lock_guard lock(late_failures_mutex);
  late_failures->push_back({communicator, std::move(failure)});
  any_late_failure = true;
}

int raise_late_failures() noexcept {
  constexpr const char* call = "an earlier call";
  std::unique_lock lock(late_failures_mutex);
  if (late_failures->empty()) return MPI_SUCCESS;
  const Topic id = late_failures->front().communicator;
  const auto others = std::ranges::stable_partition(
      *late_failures, [&](const LateFailure& each) { return each.communicator == id; });
  const std::vector<LateFailure> own(late_failures->begin(), others.begin());
  late_failures->erase(late_failures->begin(), others.begin());
  any_late_failure = !late_failures->empty();
  lock.unlock();
  for (const LateFailure& each : own) explain(call, each.failure);
  return raise(call, handle_with_id(id), own.front().failure);
}

}  // namespace ferry
