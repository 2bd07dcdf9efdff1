// What gpu/kernels/portable.hpp asks of a vendor, from Clang's builtins alone, so that no ROCm is needed.
#pragma once
#define FERRY_ON_GPU
#define FERRY_DEVICE __attribute__((device, always_inline)) inline
#define FERRY_ANYWHERE __attribute__((host, device))
#define FERRY_KERNEL_OF(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads)))
#define FERRY_KERNEL FERRY_KERNEL_OF(::ferry::gpu::block_threads)
#define FERRY_UNROLL _Pragma("unroll")
#define FERRY_ROLLED _Pragma("unroll 1")
#define FERRY_ARGUMENT const
#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

FERRY_DEVICE void* memcpy(void* to, const void* from, std::size_t bytes) {
  return __builtin_memcpy(to, from, bytes);
}

FERRY_DEVICE Thread this_thread() {
  return {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workitem_id_x()};
}

FERRY_DEVICE std::uint64_t high_product(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64U);
}

}  // namespace ferry::gpu
