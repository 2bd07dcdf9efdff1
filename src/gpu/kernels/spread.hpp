// Copies contiguous blocks, reading each once however many targets it has.
#pragma once
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/spread_job.hpp"

namespace ferry::gpu {

// Moves the whole units among `Units` that lie a block of threads apart.
template <class Unit, unsigned Units>
FERRY_DEVICE void spread_units(const SpreadJob& job, const Source& source, std::uint64_t first) {
  constexpr std::uint64_t step = block_threads * sizeof(Unit);
  Unit values[Units] = {};
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) {
    if (first + i * step + sizeof(Unit) <= source.bytes)
      values[i] = at<Unit>(source.address + first + i * step);
  }
  FERRY_ROLLED
  for (unsigned target = source.first_target; target < source.end_target; ++target) {
    FERRY_UNROLL
    for (unsigned i = 0; i < Units; ++i) {
      if (first + i * step + sizeof(Unit) <= source.bytes)
        at<Unit>(job.targets[target] + first + i * step) = values[i];
    }
  }
}

// A block moves the same number of bytes at either width.
template <class Unit>
FERRY_DEVICE void spread_block(const SpreadJob& job, const Source& source, std::uint64_t block) {
  constexpr unsigned units = spread_units_per_thread * sizeof(Unit16) / sizeof(Unit);
  const unsigned thread = this_thread().index;
  spread_units<Unit, units>(job, source, (block * units * block_threads + thread) * sizeof(Unit));
  const std::uint64_t odd_bytes = source.bytes % sizeof(Unit);
  if (block == 0 && thread < odd_bytes) spread_units<std::uint8_t, 1>(job, source, source.bytes - 1 - thread);
}

FERRY_DEVICE void spread(const SpreadJob& job) {
  const unsigned block = this_thread().block;
  unsigned index = 0;
  while (block >= job.sources[index].end_block) ++index;
  const Source& source = job.sources[index];
  const unsigned first_block = index == 0 ? 0 : job.sources[index - 1].end_block;
  if (source.width == sizeof(Unit16)) return spread_block<Unit16>(job, source, block - first_block);
  spread_block<std::uint32_t>(job, source, block - first_block);
}

}  // namespace ferry::gpu
