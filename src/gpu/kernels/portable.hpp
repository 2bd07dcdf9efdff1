// Lets one kernel source build for the GPU and, for the simulator, for the host. A vendor's unit
// defines FERRY_ON_GPU and the macros below, and then the functions that the headers only declare.
#pragma once
#include <cstddef>
#include <cstdint>

#ifndef FERRY_ON_GPU
#define FERRY_DEVICE inline
#define FERRY_ANYWHERE
#define FERRY_KERNEL inline
#define FERRY_UNROLL
#define FERRY_ROLLED
#define FERRY_ARGUMENT const
#endif

namespace ferry::gpu {

constexpr unsigned block_threads = 256;

// A flag that a kernel sets as it ends, which comes sooner than a write queued behind it.
struct Signal {
  std::uint64_t flag = 0;  // in pinned memory; 0 for no signal
  std::uint64_t value = 0;
  std::uint32_t counter = 0;  // kernels that may run at once need different ones
};
constexpr unsigned signal_counters = 4;

struct Thread {
  unsigned block, index;
};

#ifdef FERRY_ON_GPU
FERRY_DEVICE Thread this_thread();
FERRY_DEVICE void* reach(std::uint64_t address, std::size_t) { return reinterpret_cast<void*>(address); }
FERRY_DEVICE std::uint64_t high_product(std::uint64_t a, std::uint64_t b);
#else
// The simulator defines these three. Its `reach` checks bounds and alignment.
Thread this_thread();
bool is_last_thread();
void* reach(std::uint64_t address, std::size_t bytes);
inline std::uint64_t high_product(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64U);
}
#endif

template <class T>
FERRY_DEVICE T& at(std::uint64_t address) {
  return *static_cast<T*>(reach(address, sizeof(T)));
}

}  // namespace ferry::gpu
