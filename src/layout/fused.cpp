#include "layout/fused.hpp"

#include "layout/cursor.hpp"

namespace ferry::layout {

bool start_fused(gpu::FusedCopy& copy, const Buffer& user, const gpu::FusedJob& job, bool ordered) {
  gpu::Context& context = *sole_context_of(user);
  const Layout& layout = user.layout();
  const Address base = user.runs().front().base;
  copy.job = job;
  copy.job.user = displaced(base, layout.origin());
  std::uint64_t bits = copy.job.user | job.packed | 2 * sizeof(std::uint64_t);
  copy.cursor.reset();
  if (!layout.contiguous()) {
    if (context.fused().accepts(ordered)) copy.cursor = cursor_for(base, layout, 0, context);
    if (!copy.cursor) return false;
    bits |= layout.alignment_bits();
  }
  copy.job.width = static_cast<std::uint8_t>(bits & -bits);
  if (!context.fused().accepts(ordered)) return false;
  context.fused().add(copy, ordered);
  return true;
}

}  // namespace ferry::layout
