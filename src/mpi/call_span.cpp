#include "mpi/call_span.hpp"

#include "gpu/device.hpp"
#include "mpi/wait_warning.hpp"

namespace ferry::mpi {
namespace {

std::mutex open_calls_mutex;
auto* const open_calls = new std::vector<ObservedCall*>;

int thread_number() {
  static std::atomic<int> threads{0};
  thread_local const int thread = threads++;
  return thread;
}

}  // namespace

void visit_open_calls(const std::function<void(ObservedCall&)>& visit) {
  const std::lock_guard lock(open_calls_mutex);
  for (ObservedCall* const call : *open_calls) visit(*call);
}

ObservedCall* CallSpan::begin(const char* call, const Subject& subject) noexcept try {
  latest_call = call;
  auto observed = std::make_unique<ObservedCall>();
  observed->subject = subject;
  observed->span = {Profile::Span::Kind::call, call, ticks(), 0, thread_number()};
  if (observers.monitor) {
    prepare_warning(*observed);
    const std::lock_guard lock(open_calls_mutex);
    open_calls->push_back(observed.get());
  }
  if (observers.profiler) gpu::device().push_range(call);
  observed->outer = std::exchange(open_call, observed.get());
  return observed.release();
} catch (const std::bad_alloc&) {
  return nullptr;
}

// A call from one of the program's callbacks is part of the time of the call that ran that.
void CallSpan::End::operator()(ObservedCall* call) const noexcept try {
  const std::unique_ptr<ObservedCall> owned(call);
  open_call = call->outer;
  if (observers.profiler) gpu::device().pop_range();
  if (observers.monitor) {
    const std::lock_guard lock(open_calls_mutex);
    std::erase(*open_calls, call);
    remember_requests(*call);
  }
  if (Profile* const profile = active_profile)
    profile->add_call(call->span, call->uses_gpu, call->subject.counts && call->outer == nullptr);
} catch (const std::bad_alloc&) {
  return;  // it goes unnoted
}

}  // namespace ferry::mpi
