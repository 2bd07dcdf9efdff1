// What the kernels share that make many copies between users' buffers and packed bytes.
#pragma once
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/ordering.hpp"

namespace ferry::gpu {

// The first job that ends after `place`. The number of jobs is a power of two.
template <unsigned Jobs>
FERRY_DEVICE unsigned job_at(const std::uint16_t (&ends)[Jobs], unsigned place) {
  unsigned index = 0;
  for (unsigned step = Jobs / 2; step > 0; step /= 2) {
    if (ends[index + step - 1] <= place) index += step;
  }
  return index;
}

// Cursors are numbered from 1.
template <class Jobs>
FERRY_DEVICE const Cursor* cursor_of(const Jobs& all, unsigned number) {
  return Jobs::most_cursors > 0 && number != 0 ? &all.cursors[number - 1] : nullptr;
}

struct Packing {
  FERRY_DEVICE std::uint64_t in_user_buffer(std::uint64_t position) const {
    std::uint64_t address = user + position;
    if (cursor != nullptr) resolve<1>(*cursor, &position, &address);
    return address;
  }

  // This thread's part of a block's range.
  FERRY_DEVICE void copy(std::uint32_t first, std::uint32_t end, unsigned threads) const {
    const std::uint32_t whole = end & ~(width - 1U);
    if (width == 16) copy_units<Unit16>(first, whole, threads);
    if (width == 16 && whole == end) return;
    if (width == 8) copy_units<std::uint64_t>(first, whole, threads);
    if (width == 4) copy_units<std::uint32_t>(first, whole, threads);
    copy_units<std::uint8_t>(width < 4 ? first : whole, end, threads);
  }

  // A thread's loads are under way together.
  template <class Unit>
  FERRY_DEVICE void copy_units(std::uint32_t first, std::uint32_t end, unsigned threads) const {
    constexpr unsigned units = most_units_per_thread;
    const std::uint32_t step = threads * std::uint32_t{sizeof(Unit)};
    FERRY_ROLLED
    for (std::uint32_t own = first + this_thread().index * std::uint32_t{sizeof(Unit)}; own < end;
         own += units * step) {
      std::uint64_t to[units] = {};
      Unit values[units] = {};
      FERRY_UNROLL
      for (unsigned i = 0; i < units; ++i) {
        const std::uint32_t position = own + i * step;
        if (position >= end) break;
        const std::uint64_t unpacked = in_user_buffer(position);
        to[i] = packs ? packed + position : unpacked;
        values[i] = at<Unit>(packs ? unpacked : packed + position);
      }
      FERRY_UNROLL
      for (unsigned i = 0; i < units; ++i) {
        if (own + i * step < end) store_weak(to[i], values[i]);
      }
    }
  }

  std::uint64_t user, packed;
  const Cursor* cursor;  // null for a contiguous buffer
  unsigned width;
  bool packs;
};

}  // namespace ferry::gpu
