// What stands for a solver's own work. The simulator builds it for the host.
#pragma once
#include "gpu/kernels/portable.hpp"

namespace ferry::bench {

// Three arrays of floats.
struct AddJob {
  std::uint64_t to, left, right, bytes;
};

FERRY_KERNEL void bench_add(AddJob job) {
  const gpu::Thread thread = gpu::this_thread();
  const std::uint64_t at = (std::uint64_t{thread.block} * gpu::block_threads + thread.index) * sizeof(float);
  if (at < job.bytes)
    gpu::at<float>(job.to + at) = gpu::at<float>(job.left + at) + gpu::at<float>(job.right + at);
}

}  // namespace ferry::bench
