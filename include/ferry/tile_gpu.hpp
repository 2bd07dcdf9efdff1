// What tiles.hpp needs of the GPU's runtime: HIP's in a program that is built for AMD GPUs, and else CUDA's.
#ifndef FERRY_TILE_GPU_HPP
#define FERRY_TILE_GPU_HPP

#include <array>
#include <cstddef>

#if defined(__HIP_PLATFORM_AMD__) || defined(__HIP__)
#include <hip/hip_runtime_api.h>

namespace ferry::tiles::detail {

// HIP takes managed memory for the host's. It leaves no error behind for an address that it does not know.
inline bool is_on_gpu(const void* memory) {
  unsigned type = ~0U;
  bool is_managed = false;
  std::array<hipPointer_attribute, 2> names{HIP_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                            HIP_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 2> values{&type, &is_managed};
  if (hipDrvPointerGetAttributes(2, names.data(), values.data(), const_cast<void*>(memory)) != hipSuccess)
    static_cast<void>(hipGetLastError());
  return is_managed || type == hipMemoryTypeDevice;
}

// Returns the cause of a failure, or null.
inline const char* allocate_on_gpu(void** start, std::size_t bytes) {
  const hipError_t status = hipMalloc(start, bytes);
  return status == hipSuccess ? nullptr : hipGetErrorString(status);
}

inline void free_on_gpu(void* start) { static_cast<void>(hipFree(start)); }

inline bool clear_and_wait(void* start, std::size_t bytes) {
  return hipMemset(start, 0, bytes) == hipSuccess && hipStreamSynchronize(nullptr) == hipSuccess;
}

}  // namespace ferry::tiles::detail
#else
#include <cuda_runtime_api.h>

namespace ferry::tiles::detail {

inline bool is_on_gpu(const void* memory) {
  cudaPointerAttributes found{};
  if (cudaPointerGetAttributes(&found, memory) != cudaSuccess) cudaGetLastError();
  return found.type == cudaMemoryTypeDevice || found.type == cudaMemoryTypeManaged;
}

inline const char* allocate_on_gpu(void** start, std::size_t bytes) {
  const cudaError_t status = cudaMalloc(start, bytes);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

inline void free_on_gpu(void* start) { cudaFree(start); }

inline bool clear_and_wait(void* start, std::size_t bytes) {
  return cudaMemset(start, 0, bytes) == cudaSuccess && cudaStreamSynchronize(nullptr) == cudaSuccess;
}

}  // namespace ferry::tiles::detail
#endif

#endif
