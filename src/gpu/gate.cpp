#include "gpu/gate.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/driver.hpp"

namespace ferry::gpu {

std::uint64_t DefaultStream::mark() {
  const Current current(context_);
  constexpr std::size_t crowd = 256;
  if (pending_.size() % crowd == crowd - 1) reached(reached_ + 1);
  if (spare_.empty()) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
    spare_.push_back(event);
  }
  check(driver().cuEventRecord(spare_.back(), CU_STREAM_LEGACY), "following the default stream");
  pending_.push_back(spare_.back());
  spare_.pop_back();
  return reached_ + pending_.size();
}

bool DefaultStream::reached(std::uint64_t mark) {
  if (mark <= reached_) return true;
  if (!context_.alive()) throw Error(Fault::device, "the GPU was reset while a message used it");
  const Current current(context_);
  const std::size_t needed = mark - reached_;
  if (happened(pending_.back())) {
    retire(pending_.size());
  } else if (needed < pending_.size() && happened(pending_[needed - 1])) {
    retire(needed);
  }
  if (open_ledger.load(std::memory_order_relaxed) != nullptr) stopwatch_.look(mark <= reached_);
  return mark <= reached_;
}

bool DefaultStream::happened(CUevent_st* event) const {
  const CUresult result = driver().cuEventQuery(event);
  if (result != CUDA_ERROR_NOT_READY) check(result, "waiting for the default stream");
  return result == CUDA_SUCCESS;
}

void DefaultStream::retire(std::size_t count) {
  for (; count > 0; --count, ++reached_) {
    spare_.push_back(pending_.front());
    pending_.pop_front();
  }
}

void Gate::add(Context& context) {
  DefaultStream& stream = context.default_stream();
  if (std::ranges::none_of(marks_, [&](const Mark& known) { return known.stream == &stream; })) {
    marks_.push_back({&stream, stream.mark()});
  }
}

bool Gate::open() {
  return std::ranges::all_of(marks_, [](const Mark& each) { return each.stream->reached(each.mark); });
}

void Gate::look_ahead() noexcept {
  try {
    open();
  } catch (...) {
    return;
  }
}

}  // namespace ferry::gpu
