#include "layout/fused.hpp"

#include "layout/cursor.hpp"

namespace ferry::layout {

Fusing start_fused(gpu::FusedCopy& copy, const Buffer& user, const gpu::FusedJob& job,
                   gpu::StreamDependency& dependency) {
  using Order = gpu::FusedQueue::Order;
  gpu::Context& context = *sole_context_of(user);
  gpu::FusedQueue& queue = context.fused();
  const Layout& layout = user.layout();
  const Address base = user.runs().front().base;
  copy.job = job;
  copy.job.is_local = user.runs().front().memory.exportable;
  copy.job.user = displaced(base, layout.origin());
  std::uint64_t bits = copy.job.user | job.packed | 2 * sizeof(std::uint64_t);
  if (!layout.contiguous()) {
    if (!copy.cursor && queue.accepts(Order::none)) copy.cursor = cursor_for(base, layout, 0, context);
    if (!copy.cursor) return Fusing::refused;
    bits |= layout.alignment_bits();
  }
  copy.job.width = static_cast<std::uint8_t>(bits & -bits);
  if (const auto mark = queue.accepts(Order::behind_mark) ? dependency.sole_mark_on(context) : std::nullopt) {
    queue.add(copy, Order::behind_mark, *mark);
  } else {
    if (!queue.accepts(Order::none)) return Fusing::refused;
    if (!dependency.satisfied()) return Fusing::must_wait;
    queue.add(copy, Order::none);
  }
  return Fusing::queued;
}

}  // namespace ferry::layout
