#pragma once
#include <cuda_runtime_api.h>

#include <cstdlib>

namespace test {

constexpr int int_count = 1 << 16;

// They are never freed.
inline void* gpu_ints(int value) {
  static int on_host[int_count];
  for (int& each : on_host) each = value;
  void* on_gpu = nullptr;
  if (cudaMalloc(&on_gpu, sizeof on_host) != cudaSuccess) std::abort();
  cudaMemcpy(on_gpu, on_host, sizeof on_host, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  return on_gpu;
}

inline bool all_are(const void* on_gpu, int value) {
  static int on_host[int_count];
  bool right = cudaMemcpy(on_host, on_gpu, sizeof on_host, cudaMemcpyDeviceToHost) == cudaSuccess;
  for (const int each : on_host) right = right && each == value;
  return right;
}

}  // namespace test
