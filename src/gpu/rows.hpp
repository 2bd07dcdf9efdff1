#pragma once
#include "gpu/memory.hpp"

namespace ferry::gpu {

// A copy that the copy engines can make: `count` rows of `width` bytes.
struct Rows {
  struct End {
    Address at = 0;
    std::size_t pitch = 0;
    std::uint64_t allocation = 0;  // 0 if unknown. The driver refuses a copy that spans two.
  };
  End from, to;
  std::size_t width = 0;
  std::size_t count = 1;
  ContextHandle* peer = nullptr;  // for one row from another GPU, to which this one may have no access

  // Grows to take in `next`, if the two can be one copy.
  bool absorb(const Rows& next, bool allow_pitch);
};

// Every vendor's copies take this.
constexpr std::size_t max_pitch = 2 * GiB - 1;

inline bool Rows::absorb(const Rows& next, bool allow_pitch) {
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
    const auto is_pitch = [&](Address a, Address b) { return b >= a + width && b - a <= max_pitch; };
    if (!is_pitch(from.at, next.from.at) || !is_pitch(to.at, next.to.at)) return false;
    from.pitch = next.from.at - from.at;
    to.pitch = next.to.at - to.at;
  }
  if (next.from.at != from.at + count * from.pitch || next.to.at != to.at + count * to.pitch) return false;
  ++count;
  return true;
}

}  // namespace ferry::gpu
