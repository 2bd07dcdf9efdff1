// The arguments of the copy kernels.
#pragma once
#include <cstdint>

namespace ferry::gpu {

constexpr unsigned max_levels = 4;

// One stride of a layout: every `bytes` of packed data lie `stride` further on in memory.
struct Level {
  std::uint64_t bytes;
  std::uint64_t inverse;  // (2^64 - 1) / bytes, to divide by multiplying
  std::int64_t stride;
};

// A block table is an array of 64-bit words:
//   count, inverse, size, links,  then `count` displacements,
//   then, if `size` is 0 (the entries differ in length), count + 1 packed starts,
//   then, from word `links` (0 if no entry has a child), the word at which each entry's child starts.
// A child is: origin, depth, word offset of its table from the child (0 for none), then `depth`
// times bytes, inverse, stride.
namespace table {
constexpr unsigned count = 0, inverse = 1, size = 2, links = 3, header = 4;
}
namespace child {
constexpr unsigned origin = 0, depth = 1, table = 2, header = 3, words_per_level = 3;
}

// Where packed position `start` onwards lies in memory.
struct Cursor {
  std::uint64_t origin;
  std::uint64_t start;
  std::uint64_t table;  // its address on the GPU, or 0 if the innermost part is one block
  std::uint32_t depth;
  Level levels[max_levels];  // outermost first
};

struct CopyJob {
  Cursor from, to;
  std::uint64_t bytes;
  std::uint32_t width;             // 1, 2, 4, 8 or 16: divides every address and length on both sides
  std::uint32_t units_per_thread;  // 1, or `most_units_per_thread`
};

constexpr unsigned most_units_per_thread = 4;

// As many as fit in a kernel's 4 KiB of arguments.
constexpr unsigned max_jobs = 14;
struct CopyJobs {
  std::uint32_t end_block[max_jobs];
  CopyJob jobs[max_jobs];
};

// For the kernel that copies contiguous blocks, each to one or more places.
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
