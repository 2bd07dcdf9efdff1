// The kernels, as they are launched.
#pragma once
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/reduce.hpp"
#include "gpu/kernels/signal.hpp"
#include "gpu/kernels/spread.hpp"

namespace ferry::gpu {

#ifdef __CUDACC__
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
#else
inline void raise_signal(const Signal& signal) {
  if (signal.flag != 0 && is_last_thread())
    __atomic_store_n(&at<std::uint64_t>(signal.flag), signal.value, __ATOMIC_RELEASE);
}
#endif

#define FERRY_DEFINE_KERNEL(name, Job)                                    \
  FERRY_KERNEL void ferry_##name(FERRY_ARGUMENT Job job, Signal signal) { \
    name(job);                                                            \
    raise_signal(signal);                                                 \
  }

FERRY_DEFINE_KERNEL(copy_one, CopyJob)
FERRY_DEFINE_KERNEL(copy_many, CopyJobs)
FERRY_DEFINE_KERNEL(spread, SpreadJob)
FERRY_DEFINE_KERNEL(reduce_narrow, ReduceJob)
FERRY_DEFINE_KERNEL(reduce_wide, ReduceJob)

}  // namespace ferry::gpu
