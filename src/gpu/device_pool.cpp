#include "gpu/device_pool.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/driver.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

std::size_t DevicePool::slab_bytes() {
  return std::min(tuning::largest_device_slab_bytes, settings().device_pool / 4 / KiB * KiB);
}

Lease DevicePool::take(std::size_t bytes) {
  if (Lease lease(free_, bytes); lease) return lease;
  const std::size_t least = std::min(tuning::small_device_slab_bytes, slab_bytes());
  return grow(bytes <= least ? least : round_up(bytes, slab_bytes())) ? Lease(free_, bytes) : Lease();
}

bool DevicePool::grow(std::size_t bytes) {
  if (total_bytes_ + bytes > settings().device_pool) return false;
  const Current current(context_);
  CUdeviceptr start = 0;
  if (const CUresult result = driver().cuMemAlloc(&start, bytes); result != CUDA_SUCCESS) {
    say_once("device memory",
             describe(result, "taking GPU memory") +
                 "; some messages will take a slower route. Leave FERRY_DEVICE_POOL free on each GPU");
    return false;
  }
  total_bytes_ += bytes;
  counters.device_bytes.add(bytes);
  slabs_.push_back(locate(start));
  slabs_.back().context = &context_;
  free_.add_slab(start, bytes, slabs_.size() - 1);
  return true;
}

}  // namespace ferry::gpu
