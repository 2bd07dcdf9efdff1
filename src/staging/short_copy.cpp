#include "staging/short_copy.hpp"

#include "support/tuning.hpp"

namespace ferry::staging {
namespace {

using layout::Fusing;
using FusedOrder = gpu::FusedQueue::Order;

gpu::Context* context_for_fusing(const layout::Buffer& user, std::size_t bytes) {
  return bytes > 0 && bytes <= tuning::largest_fused_host_copy ? layout::sole_context_of(user) : nullptr;
}

bool would_fuse(const layout::Buffer& user, std::size_t bytes) {
  gpu::Context* const context = context_for_fusing(user, bytes);
  return context != nullptr && context->fused().accepts(FusedOrder::none);
}

}  // namespace

bool is_worth_fusing(const layout::Buffer& user) { return would_fuse(user, user.bytes()); }

Fusing start_fused(OperationContext& op, gpu::FusedCopy& copy, const layout::Buffer& user,
                   const gpu::FusedJob& job) {
  Fusing result = Fusing::refused;
  op.attempt([&] { result = layout::start_fused(copy, user, job, op.dependency); });
  return result;
}

bool ShortCopy::take_ll_buffer(OperationContext& op, const layout::Buffer& user, std::size_t bytes) {
  if (ll_block_) return true;
  op.attempt([&] {
    Block block = Block::pinned(LlBuffer::room_for(bytes), layout::sole_context_of(user));
    if (!block.is_pinned()) return;
    ll_block_ = std::move(block);
    ll_ = {ll_block_.start(), bytes};
    ll_.clear();
  });
  return static_cast<bool>(ll_block_);
}

void ShortCopy::anticipate(OperationContext& op, const layout::Buffer& user) {
  if (way_ != Way::none || fused_.in_flight() || !is_worth_fusing(user) ||
      !take_ll_buffer(op, user, user.bytes()))
    return;
  start_fused(op, fused_, user, ll_.job(gpu::FusedKind::get_ll));
}

// A kernel sees its lines sooner than a stop.
void ShortCopy::cancel() {
  if (way_ != Way::none || !fused_.in_flight()) return;
  ll_.write(nullptr, 0);
  fused_.stop();
}

bool ShortCopy::start(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged,
                      std::size_t bytes, bool uploads) {
  if (starting_ || way_ != Way::none) return !starting_;
  user_ = &user;
  staged_ = &staged;
  bytes_ = bytes;
  uploads_ = uploads;
  if (fused_.in_flight()) {
    op.failed() ? cancel() : ll_.write(pointer_to(staged.contiguous_start()), bytes);
    way_ = Way::anticipated;
    return true;
  }
  starting_ = true;
  const Fusing fusing = fuse(op);
  const bool started = fusing == Fusing::refused ? start_ordinary(op) : fusing == Fusing::queued;
  starting_ = false;
  return started;
}

Fusing ShortCopy::fuse(OperationContext& op) {
  if (!would_fuse(*user_, bytes_) || !staged_->pinned() || !staged_->layout().contiguous() ||
      (!uploads_ && !take_ll_buffer(op, *user_, bytes_)))
    return Fusing::refused;
  const gpu::FusedJob upload = gpu::fused_job(gpu::FusedKind::unpack, staged_->contiguous_start(), bytes_);
  const Fusing fusing = start_fused(op, fused_, *user_, uploads_ ? upload : ll_.job(gpu::FusedKind::put_ll));
  if (fusing == Fusing::queued) way_ = Way::fused;
  return fusing;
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
  if (way_ <= Way::anticipated && fused_.state() == gpu::FusedCopy::State::done) {
    if (!uploads_ && !ll_.read(pointer_to(staged_->contiguous_start()))) return false;
    op.entry.host_bytes += std::exchange(bytes_, 0);
    op.dependency.clear();
    return true;
  }
  if (way_ == Way::anticipated && fuse(op) == Fusing::queued) return false;
  if (way_ != Way::ordinary && !start_ordinary(op)) return false;
  return op.has_ended(ordinary_);
}

}  // namespace ferry::staging
