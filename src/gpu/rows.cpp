#include "gpu/rows.hpp"

namespace ferry::gpu {
namespace {

bool is_pitch(Address first, Address second, std::size_t width) {
  return second >= first + width && second - first <= max_pitch;
}

}  // namespace

bool Rows::absorb(const Rows& next, bool allow_pitch) {
  if (next.count != 1 || from.allocation == 0 || to.allocation == 0 ||
      from.allocation != next.from.allocation || to.allocation != next.to.allocation) {
    return false;
  }
  if (count == 1 && next.from.at == from.at + width && next.to.at == to.at + width) {
    width += next.width;
    return true;
  }
  if (!allow_pitch || next.width != width) return false;
  if (count == 1) {
    if (!is_pitch(from.at, next.from.at, width) || !is_pitch(to.at, next.to.at, width)) return false;
    from.pitch = next.from.at - from.at;
    to.pitch = next.to.at - to.at;
  }
  if (next.from.at != from.at + count * from.pitch || next.to.at != to.at + count * to.pitch) return false;
  ++count;
  return true;
}

}  // namespace ferry::gpu
