// Layout-to-layout copies. Work is split by packed position, so uneven blocks balance themselves.
#pragma once
#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

struct alignas(16) Unit16 {
  std::uint64_t low, high;
};

// Returns position / bytes, and leaves the remainder in `position`.
FERRY_DEVICE std::uint64_t divide(std::uint64_t& position, std::uint64_t bytes, std::uint64_t inverse) {
  std::uint64_t quotient = high_product(position, inverse);
  position -= quotient * bytes;
  if (position >= bytes) {
    position -= bytes;
    ++quotient;
  }
  return quotient;
}

FERRY_DEVICE std::uint64_t word(std::uint64_t array, std::uint64_t index) {
  return at<std::uint64_t>(array + 8 * index);
}

// Returns the entry that holds `position`, and leaves the position within that entry.
FERRY_DEVICE std::uint64_t find_entry(std::uint64_t blocks, std::uint64_t& position) {
  if (const std::uint64_t size = word(blocks, table::size); size != 0) {
    return divide(position, size, word(blocks, table::inverse));
  }
  const std::uint64_t starts = table::header + word(blocks, table::count);
  std::uint64_t entry = 0;
  for (std::uint64_t span = word(blocks, table::count); span > 1;) {
    const std::uint64_t half = span / 2;
    if (word(blocks, starts + entry + half) <= position) entry += half;
    span -= half;
  }
  position -= word(blocks, starts + entry);
  return entry;
}

FERRY_DEVICE std::uint64_t offset_in_table(std::uint64_t blocks, std::uint64_t position) {
  std::uint64_t offset = 0;
  while (blocks != 0) {
    const std::uint64_t entry = find_entry(blocks, position);
    offset += word(blocks, table::header + entry);
    const std::uint64_t children = word(blocks, table::links);
    const std::uint64_t link = children == 0 ? 0 : word(blocks, children + entry);
    if (link == 0) break;
    const std::uint64_t inner = blocks + 8 * link;
    offset += word(inner, child::origin);
    for (std::uint64_t level = 0; level < word(inner, child::depth); ++level) {
      const std::uint64_t first = child::header + level * child::words_per_level;
      offset += divide(position, word(inner, first), word(inner, first + 1)) * word(inner, first + 2);
    }
    blocks = word(inner, child::table) == 0 ? 0 : inner + 8 * word(inner, child::table);
  }
  return offset + position;
}

// The addresses of a thread's units. They move through the levels together, which keeps the
// branches out of the arithmetic.
template <unsigned Units>
FERRY_DEVICE void resolve(const Cursor& cursor, const std::uint64_t* units, std::uint64_t* addresses) {
  std::uint64_t positions[Units];
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) {
    positions[i] = cursor.start + units[i];
    addresses[i] = cursor.origin;
  }
  for (unsigned depth = 0; depth < cursor.depth; ++depth) {
    const Level level = cursor.levels[depth];
    FERRY_UNROLL
    for (unsigned i = 0; i < Units; ++i) {
      addresses[i] +=
          divide(positions[i], level.bytes, level.inverse) * static_cast<std::uint64_t>(level.stride);
    }
  }
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) {
    addresses[i] += cursor.table == 0 ? positions[i] : offset_in_table(cursor.table, positions[i]);
  }
}

template <class Unit, unsigned Units>
FERRY_DEVICE void copy_units(const CopyJob& job, std::uint64_t block) {
  const std::uint64_t first = (block * Units * block_threads + this_thread().index) * sizeof(Unit);
  if (first >= job.bytes) return;
  std::uint64_t units[Units];
  std::uint64_t addresses[Units];
  Unit values[Units];
  // A unit past the end repeats the thread's first one.
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) {
    const std::uint64_t position = first + std::uint64_t{i} * block_threads * sizeof(Unit);
    units[i] = position < job.bytes ? position : first;
  }
  resolve<Units>(job.from, units, addresses);
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) values[i] = at<Unit>(addresses[i]);
  resolve<Units>(job.to, units, addresses);
  FERRY_UNROLL
  for (unsigned i = 0; i < Units; ++i) at<Unit>(addresses[i]) = values[i];
}

template <unsigned Units>
FERRY_DEVICE void copy_by_width(const CopyJob& job, std::uint64_t block) {
  switch (job.width) {
    case 16: return copy_units<Unit16, Units>(job, block);
    case 8: return copy_units<std::uint64_t, Units>(job, block);
    case 4: return copy_units<std::uint32_t, Units>(job, block);
    case 2: return copy_units<std::uint16_t, Units>(job, block);
    default: return copy_units<std::uint8_t, Units>(job, block);
  }
}

FERRY_DEVICE void copy_block(const CopyJob& job, std::uint64_t block) {
  if (job.units_per_thread == 1) return copy_by_width<1>(job, block);
  copy_by_width<most_units_per_thread>(job, block);
}

FERRY_DEVICE void copy_one(const CopyJob& job) { copy_block(job, this_thread().block); }

FERRY_DEVICE void copy_many(const CopyJobs& all) {
  const unsigned block = this_thread().block;
  unsigned job = 0;
  while (block >= all.end_block[job]) ++job;
  copy_block(all.jobs[job], block - (job == 0 ? 0 : all.end_block[job - 1]));
}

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

// Copies contiguous blocks, reading each once however many targets it has.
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
