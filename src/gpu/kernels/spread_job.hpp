// The arguments of the kernel that copies contiguous blocks, each to one or more places.
#pragma once
#include <cstdint>

namespace ferry::gpu {

struct Source {
  std::uint64_t address, bytes;
  std::uint32_t end_block;
  std::uint8_t width;  // 4 or 16: divides its address and its targets'
  std::uint8_t first_target, end_target;
};

constexpr unsigned max_sources = 32, max_targets = 64;
constexpr unsigned spread_units_per_thread = 2;

struct SpreadJob {
  Source sources[max_sources];
  std::uint64_t targets[max_targets];
};

}  // namespace ferry::gpu
