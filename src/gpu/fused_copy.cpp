#include "gpu/fused_copy.hpp"

#include "gpu/fused_queue.hpp"

namespace ferry::gpu {

void FusedCopy::stop() {
  if (state_ == State::queued) queue_->remove(*this);
  if (state_ == State::running && waits()) lane_->stop(*this);
}

void FusedCopy::abandon() noexcept {
  for (stop(); in_flight();) lane_->poll();
}

}  // namespace ferry::gpu
