// Everything in the embedded fatbin.
#define FERRY_ON_GPU
#define FERRY_DEVICE __device__ __forceinline__
#define FERRY_KERNEL extern "C" __global__ __launch_bounds__(::ferry::gpu::block_threads)
#define FERRY_UNROLL _Pragma("unroll")
#define FERRY_ROLLED _Pragma("unroll 1")
#define FERRY_ARGUMENT __grid_constant__ const
#include "gpu/kernels/entry.hpp"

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

}  // namespace ferry::gpu
