#pragma once
#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

// The memory model, with the scope of the whole system. Each vendor's unit defines these, and the simulator.
FERRY_DEVICE std::uint64_t load_acquire(std::uint64_t address);
// Of a line, each half is atomic.
template <class Word>
FERRY_DEVICE Word load_relaxed(std::uint64_t address);
template <class Word>
FERRY_DEVICE void store_relaxed(std::uint64_t address, Word value);
// Only a fence orders it.
template <class Unit>
FERRY_DEVICE void store_weak(std::uint64_t address, Unit value);
FERRY_DEVICE void release_fence();
// These two have the scope of one GPU. The second returns the earlier value.
FERRY_DEVICE void local_fence();
FERRY_DEVICE std::uint64_t fetch_add(std::uint64_t address, std::uint64_t amount);
FERRY_DEVICE std::uint64_t nanoseconds();

}  // namespace ferry::gpu
