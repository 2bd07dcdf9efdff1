#include "staging/short_copy.hpp"

#include "runtime/engine.hpp"
#include "support/tuning.hpp"

namespace ferry::staging {
namespace {

using FusedState = gpu::FusedCopy::State;

gpu::Context* context_for_fusing(const layout::Buffer& user, const layout::Buffer& staged,
                                 std::size_t bytes) {
  const bool suits = bytes > 0 && bytes <= tuning::largest_fused_host_copy && staged.pinned() &&
                     staged.layout().contiguous();
  return suits ? layout::sole_context_of(user) : nullptr;
}

gpu::FusedJob job_for(gpu::FusedKind kind, const layout::Buffer& staged, std::size_t bytes) {
  return {0, staged.contiguous_start(), 0, static_cast<std::uint32_t>(bytes), kind, 0, 0};
}

}  // namespace

bool ShortCopy::would_fuse(const layout::Buffer& user) {
  gpu::Context* const context = layout::sole_context_of(user);
  return context != nullptr && user.bytes() <= tuning::largest_fused_host_copy &&
         context->fused().accepts(false);
}

// On the default stream it would hold up other threads' work, so it goes there only to share this call's
// launch.
void ShortCopy::anticipate(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged) {
  gpu::Context* const context = context_for_fusing(user, staged, user.bytes());
  if (context == nullptr || way_ != Way::none || fused_.in_flight()) return;
  ordered_ =
      context->fused().has_ordered_copies() && op.dependency.can_queue_on(*context) && !engine().user_threads;
  op.attempt([&] {
    layout::start_fused(fused_, user, job_for(gpu::FusedKind::gated_upload, staged, user.bytes()), ordered_);
  });
}

bool ShortCopy::start(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged,
                      std::size_t bytes, bool uploads) {
  if (way_ != Way::none) return true;
  user_ = &user;
  staged_ = &staged;
  bytes_ = bytes;
  uploads_ = uploads;
  if (fused_.is_gated() && !ordered_ && !op.streams_passed()) return false;
  if (fused_.is_gated() && bytes > 0 && !op.failed()) {
    fused_.open_gate(static_cast<std::uint32_t>(bytes));
    way_ = Way::gated;
    return true;
  }
  cancel();
  if (would_fuse(user) && !op.dependency.can_queue_on(*layout::sole_context_of(user)) && !op.streams_passed())
    return false;
  return start_fused(op) || start_ordinary(op);
}

bool ShortCopy::start_fused(OperationContext& op) {
  gpu::Context* const context = context_for_fusing(*user_, *staged_, bytes_);
  if (context == nullptr) return false;
  ordered_ = op.dependency.can_queue_on(*context);
  if (!context->fused().accepts(ordered_) || (!ordered_ && !op.streams_passed())) return false;
  const gpu::FusedJob job =
      job_for(uploads_ ? gpu::FusedKind::upload : gpu::FusedKind::download, *staged_, bytes_);
  op.attempt([&] {
    if (layout::start_fused(fused_, *user_, job, ordered_)) way_ = Way::fused;
  });
  return way_ == Way::fused;
}

bool ShortCopy::start_ordinary(OperationContext& op) {
  if (!op.start_copy({uploads_ ? *staged_ : *user_}, {uploads_ ? *user_ : *staged_}, bytes_, ordinary_))
    return false;
  way_ = Way::ordinary;
  return true;
}

bool ShortCopy::has_ended(OperationContext& op) {
  if (way_ == Way::none) return true;
  if (fused_.in_flight()) return false;
  if (way_ <= Way::gated && fused_.state() == FusedState::done) {
    op.entry.host_bytes += std::exchange(bytes_, 0);
    if (std::exchange(ordered_, false)) op.dependency.clear();
    return true;
  }
  if (way_ <= Way::gated && std::exchange(way_, Way::retry) == Way::gated && start_fused(op)) return false;
  if (way_ == Way::retry && !start_ordinary(op)) return false;
  if (!op.has_ended(ordinary_)) return false;
  gpu::Context* const context = op.failed() ? nullptr : context_for_fusing(*user_, *staged_, bytes_);
  if (context != nullptr && context->fused().needs_preparing()) context->fused().prepare();
  return true;
}

}  // namespace ferry::staging
