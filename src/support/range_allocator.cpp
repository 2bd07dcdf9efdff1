#include "support/range_allocator.hpp"

#include <algorithm>

namespace ferry {
namespace {

constexpr std::size_t alignment = 64;

bool joins(const RangeAllocator::Range& low, const RangeAllocator::Range& high) {
  return low.slab == high.slab && low.start + low.bytes == high.start;
}

}  // namespace

std::optional<RangeAllocator::Range> RangeAllocator::take(std::size_t bytes) {
  bytes = round_up(std::max<std::size_t>(bytes, 1), alignment);
  const auto hole = std::ranges::find_if(free_, [&](const Range& range) { return range.bytes >= bytes; });
  if (hole == free_.end()) return std::nullopt;
  const Range taken{hole->start, bytes, hole->slab};
  hole->start += bytes;
  hole->bytes -= bytes;
  if (hole->bytes == 0) free_.erase(hole);
  return taken;
}

void RangeAllocator::give_back(const Range& range) {
  const auto above = std::ranges::lower_bound(free_, range.start, {}, &Range::start);
  const bool joins_above = above != free_.end() && joins(range, *above);
  if (above != free_.begin() && joins(*(above - 1), range)) {
    (above - 1)->bytes += range.bytes + (joins_above ? above->bytes : 0);
    if (joins_above) free_.erase(above);
  } else if (joins_above) {
    above->start = range.start;
    above->bytes += range.bytes;
  } else {
    free_.insert(above, range);
  }
}

Lease::Lease(RangeAllocator& from, std::size_t bytes) {
  if (const auto range = from.take(bytes)) {
    from_ = &from;
    range_ = *range;
  }
}

}  // namespace ferry
