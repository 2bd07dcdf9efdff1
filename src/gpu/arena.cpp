#include "gpu/arena.hpp"

#include <algorithm>
#include <bit>

#include "gpu/context.hpp"
#include "gpu/driver.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

Arena::Arena(Mapping mapping, bool own)
    : mapping_(std::move(mapping)),
      own_(own),
      slab_bytes_(slab_bytes_for(mapping_.bytes())),
      slabs_(mapping_.bytes() / slab_bytes_) {}

std::size_t Arena::slab_bytes_for(std::size_t pool_bytes) {
  return std::clamp(std::bit_floor(pool_bytes / 2), 4 * KiB, tuning::largest_pinned_slab_bytes);
}

bool Arena::holds(std::size_t offset, std::size_t bytes) const {
  return offset / slab_bytes_ < slabs_.size() && bytes <= slab_bytes_ - offset % slab_bytes_;
}

Memory Arena::memory_at(Address address, Context* context) {
  const std::size_t index = (address - start()) / slab_bytes_;
  Slab& slab = slabs_.at(index);
  if (context == nullptr || slab.refused) return {};
  if (slab.memory.context != context && (slab.memory.context == nullptr || !slab.memory.context->alive()))
    pin(slab, start() + index * slab_bytes_, *context);
  return slab.memory;
}

void Arena::pin(Slab& slab, Address start, Context& context) const {
  if (own_) counters.pinned_bytes.subtract(slab.memory.bytes);
  slab.memory = {};
  const Current current(context);
  const CUresult result = driver().cuMemHostRegister(
      pointer_to(start), slab_bytes_, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    slab.refused = true;
    say_once("pinning",
             describe(result, "pinning host memory") +
                 "; copies will be slower. Raise the job's memory limit or lower FERRY_PINNED_POOL");
    return;
  }
  slab.memory = locate(start);
  slab.memory.context = &context;
  if (own_) counters.pinned_bytes.add(slab.memory.bytes);
}

}  // namespace ferry::gpu
