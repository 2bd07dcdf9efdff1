#include "gpu/device_pool.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

void say_gpu_is_full(const Error& error) {
  say_once("device memory", std::string(error.what()) +
                                "; some messages take a slower route until there is room. Leave "
                                "FERRY_DEVICE_POOL free on each GPU");
}

std::size_t DevicePool::slab_bytes() {
  return std::min(tuning::largest_device_slab_bytes, settings().device_pool / 4 / KiB * KiB);
}

Lease DevicePool::take(std::size_t bytes) {
  if (Lease lease(free_, bytes); lease) return lease;
  const std::size_t least = std::min(tuning::small_device_slab_bytes, slab_bytes());
  grow(bytes <= least ? least : round_up(bytes, slab_bytes()));
  return {free_, bytes};
}

void DevicePool::grow(std::size_t bytes) {
  if (total_bytes_ + bytes > settings().device_pool) return;
  total_bytes_ += bytes;  // before the lock is given up, so that other threads keep to the limit
  Address start = 0;
  try {
    start = BlockingScope(context_)->allocate(bytes, "taking GPU memory");
  } catch (const Error& error) {
    total_bytes_ -= bytes;
    if (error.fault() != Fault::memory) throw;
    return say_gpu_is_full(error);
  }
  counters.device_bytes.add(bytes);
  slabs_.emplace_back(locate(start)).context = &context_;
  free_.add_slab(start, bytes, slabs_.size() - 1);
}

}  // namespace ferry::gpu
