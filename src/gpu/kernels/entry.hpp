// The kernels, as they are launched.
#pragma once
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/reduce.hpp"

namespace ferry::gpu {

#ifdef FERRY_ON_GPU
FERRY_DEVICE void raise_signal(const Signal& signal);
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
