#define FERRY_ON_GPU
#define FERRY_DEVICE __device__ __forceinline__
#define FERRY_KERNEL extern "C" __global__
#include "add_kernel.hpp"

namespace ferry::gpu {

FERRY_DEVICE Thread this_thread() { return {blockIdx.x, threadIdx.x}; }

}  // namespace ferry::gpu
