#pragma once
#include <cstdint>

#include "support/numbers.hpp"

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

  // Grows to take in `next`, if the two can be one copy.
  bool absorb(const Rows& next, bool allow_pitch);
};

// Every vendor's copies take this.
constexpr std::size_t max_pitch = 2 * GiB - 1;

}  // namespace ferry::gpu
