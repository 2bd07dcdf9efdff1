#include "rma/shadow.hpp"

#include "message/local_copy.hpp"
#include "support/log.hpp"

namespace ferry::rma {

Shadow::Shadow(message::Engine::Lock& lock, layout::Buffer memory, std::byte* exposed)
    : memory_(std::move(memory)),
      agreed_(memory_.bytes()),
      own_(exposed == nullptr ? memory_.bytes() : 0),
      exposed_(exposed == nullptr ? own_.data() : exposed) {
  say_once("shadow",
           "a window's GPU memory is mirrored on the host, in MPI's separate memory model, which is slow. "
           "Give all of its ranks a GPU driver and the helper thread, in one job");
  layout::Buffer copy(address_of(agreed_.data()), agreed_.size());
  if (own_.empty()) {
    // Peers may be writing already.
    std::copy_n(exposed_, agreed_.size(), agreed_.begin());
    message::copy_now(lock, copy, memory_, copy.bytes());
  } else {
    message::copy_now(lock, memory_, copy, copy.bytes());
    own_.assign(agreed_.begin(), agreed_.end());
  }
}

void Shadow::divert(message::Engine::Lock& lock, datatype::Data& result) {
  if (result.bytes() == 0) return;
  const layout::Layout layout = datatype::analysis_of(result.type).times(result.count);
  const Address offset = address_of(result.pointer) - memory_.runs().front().base;
  const Address first = displaced(offset, layout.low());
  const Address end = displaced(offset, layout.high());
  if (first >= end || end > agreed_.size()) return;
  reconcile(lock, first, end);
  result.pointer = pointer_to(address_of(exposed_) + offset);
  takes_results_ = true;
}

void Shadow::reconcile(message::Engine::Lock& lock, std::size_t first, std::size_t end) {
  constexpr std::size_t step = 4 * MiB;
  message::HostCopy copy(std::min(step, end - first), memory_);
  for (std::size_t at = first; at < end; at += step) {
    const std::size_t bytes = std::min(step, end - at);
    layout::Buffer part = memory_.part(at, layout::Layout(bytes).shifted(narrow<std::int64_t>(at)));
    message::copy_now(lock, part, copy.buffer, bytes);
    bool stale = false;
    for (std::size_t i = 0; i < bytes; ++i) {
      std::byte& on_gpu = copy.data()[i];
      if (on_gpu != agreed_[at + i]) exposed_[at + i] = on_gpu;
      agreed_[at + i] = exposed_[at + i];
      stale = stale || on_gpu != agreed_[at + i];
      on_gpu = agreed_[at + i];
    }
    if (stale) message::copy_now(lock, copy.buffer, part, bytes);
  }
}

}  // namespace ferry::rma
