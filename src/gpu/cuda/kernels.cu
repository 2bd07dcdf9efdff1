// Everything in the embedded fatbin.
#define FERRY_ON_GPU
#define FERRY_DEVICE __device__ __forceinline__
#define FERRY_ANYWHERE __host__ __device__
#define FERRY_KERNEL_OF(threads) extern "C" __global__ __launch_bounds__(threads)
#define FERRY_KERNEL FERRY_KERNEL_OF(::ferry::gpu::block_threads)
#define FERRY_UNROLL _Pragma("unroll")
#define FERRY_ROLLED _Pragma("unroll 1")
#define FERRY_ARGUMENT __grid_constant__ const
#include "gpu/kernels/entry.hpp"
#include "gpu/kernels/waiting.hpp"

namespace ferry::gpu {

FERRY_DEVICE Thread this_thread() { return {blockIdx.x, threadIdx.x}; }
FERRY_DEVICE std::uint64_t high_product(std::uint64_t a, std::uint64_t b) { return __umul64hi(a, b); }

FERRY_DEVICE float widened(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

FERRY_DEVICE void narrow_into(Float16& out, float value) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
}

__device__ unsigned blocks_finished[signal_counters];

// The last block to get here sets the flag, and leaves the counter at 0.
FERRY_DEVICE void raise_signal(const Signal& signal) {
  if (signal.flag == 0) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();  // the last block's fence passes these writes on to the system
  if (atomicInc(&blocks_finished[signal.counter], gridDim.x - 1) != gridDim.x - 1) return;
  __threadfence_system();
  at<volatile std::uint64_t>(signal.flag) = signal.value;
}

FERRY_DEVICE std::uint64_t load_acquire(std::uint64_t address) {
  std::uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}

template <class Word>
FERRY_DEVICE Word load_relaxed(std::uint64_t address) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    Word line;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(line.low), "=l"(line.high)
                 : "l"(address));
    return line;
  } else {
    return at<volatile Word>(address);
  }
}

template <class Word>
FERRY_DEVICE void store_relaxed(std::uint64_t address, Word value) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(address), "l"(value.low), "l"(value.high));
  } else {
    at<volatile Word>(address) = value;
  }
}

template <class Unit>
FERRY_DEVICE void store_weak(std::uint64_t address, Unit value) {
  at<Unit>(address) = value;
}

FERRY_DEVICE void release_fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

FERRY_DEVICE void local_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

FERRY_DEVICE std::uint64_t fetch_add(std::uint64_t address, std::uint64_t amount) {
  return atomicAdd(&at<unsigned long long>(address), amount);
}

FERRY_DEVICE std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

FERRY_DEVICE void barrier() { __syncthreads(); }
FERRY_DEVICE bool holds_in_all(bool condition) { return __syncthreads_and(condition) != 0; }
FERRY_DEVICE bool holds_in_any(bool condition) { return __syncthreads_or(condition) != 0; }

}  // namespace ferry::gpu
