#pragma once
#include <deque>

#include "gpu/memory.hpp"
#include "support/error.hpp"
#include "support/range_allocator.hpp"

namespace ferry::gpu {

// Ferry's own memory on a GPU, up to FERRY_DEVICE_POOL. It grows by slabs and never shrinks,
// since freeing waits for every running kernel.
class DevicePool {
 public:
  explicit DevicePool(Context& context) : context_(context) {}

  // Empty if the pool or the GPU is full. May give up the lock.
  Lease take(std::size_t bytes);
  const Memory& memory_of(const Lease& lease) const { return slabs_.at(lease.slab()); }
  static std::size_t slab_bytes();

 private:
  void grow(std::size_t bytes);

  Context& context_;
  std::deque<Memory> slabs_;  // growing moves none
  std::size_t total_bytes_ = 0;
  RangeAllocator free_;
};

// Says so once, with the remedy.
void say_gpu_is_full(const Error& error);

}  // namespace ferry::gpu
