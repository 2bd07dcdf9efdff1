// Everything in the embedded code objects.
#include "gpu/hip/portable.hpp"

#include "gpu/kernels/entry.hpp"
#include "gpu/kernels/waiting.hpp"

namespace ferry::gpu {

FERRY_DEVICE float widened(Float16 value) { return same_bits<_Float16>(value.bits); }

FERRY_DEVICE void narrow_into(Float16& out, float value) {
  out.bits = __builtin_isnan(value) ? half_nan : same_bits<std::uint16_t>(static_cast<_Float16>(value));
}

// A fence of the work-group would leave other wavefronts' stores on their way when one thread sets a flag.
FERRY_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_waitcnt(0);
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FERRY_DEVICE bool holds_in_any(bool condition) {
  static __attribute__((shared)) unsigned found;
  if (this_thread().index == 0) found = 0;
  barrier();
  if (condition) __hip_atomic_store(&found, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  barrier();
  const bool holds = found != 0;
  barrier();
  return holds;
}

FERRY_DEVICE bool holds_in_all(bool condition) { return !holds_in_any(!condition); }

FERRY_DEVICE void release_fence() { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, ""); }
FERRY_DEVICE void local_fence() { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent"); }

FERRY_DEVICE std::uint64_t load_acquire(std::uint64_t address) {
  return __hip_atomic_load(&at<std::uint64_t>(address), __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class Word>
FERRY_DEVICE Word load_relaxed(std::uint64_t address) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    return {load_relaxed<std::uint64_t>(address),
            load_relaxed<std::uint64_t>(address + sizeof(std::uint64_t))};
  } else {
    return __hip_atomic_load(&at<Word>(address), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
}

template <class Word>
FERRY_DEVICE void store_relaxed(std::uint64_t address, Word value) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    store_relaxed(address, value.low);
    store_relaxed(address + sizeof value.low, value.high);
  } else {
    __hip_atomic_store(&at<Word>(address), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
}

template <class Unit>
FERRY_DEVICE void store_weak(std::uint64_t address, Unit value) {
  at<Unit>(address) = value;
}

FERRY_DEVICE std::uint64_t fetch_add(std::uint64_t address, std::uint64_t amount) {
  return __hip_atomic_fetch_add(&at<std::uint64_t>(address), amount, __ATOMIC_RELAXED,
                                __HIP_MEMORY_SCOPE_AGENT);
}

// The clock ticks at 25 MHz on an MI200, and at 100 MHz on later GPUs.
FERRY_DEVICE std::uint64_t nanoseconds() {
#ifdef __gfx90a__
  return 40 * __builtin_amdgcn_s_memrealtime();
#else
  return 10 * __builtin_amdgcn_s_memrealtime();
#endif
}

__attribute__((device)) unsigned blocks_finished[signal_counters];

// The last block to get here sets the flag, and leaves the counter at 0.
FERRY_DEVICE void raise_signal(const Signal& signal) {
  if (signal.flag == 0) return;
  barrier();
  if (this_thread().index != 0) return;
  const unsigned last = __builtin_amdgcn_grid_size_x() / block_threads - 1;
  release_fence();
  if (__builtin_amdgcn_atomic_inc32(&blocks_finished[signal.counter], last, __ATOMIC_RELAXED, "agent") !=
      last)
    return;
  release_fence();
  store_relaxed(signal.flag, signal.value);
}

}  // namespace ferry::gpu
