#include "gpu/fused_copy.hpp"

#include "gpu/fused_queue.hpp"

namespace ferry::gpu {

void FusedCopy::open_gate(std::uint32_t bytes) {
  job.kind = FusedKind::upload;
  job.bytes = bytes;
  if (state_ == State::running) lane_->open_gate(*this);
}

void FusedCopy::stop() {
  if (state_ == State::queued) queue_->remove(*this);
  if (state_ == State::running && waits()) lane_->close_gate(*this);
}

void FusedCopy::abandon() noexcept {
  for (stop(); in_flight();) lane_->poll();
}

}  // namespace ferry::gpu
