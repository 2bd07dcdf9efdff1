#include "gpu/arena.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "gpu/context.hpp"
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
  if (context == nullptr || slab.refusal.lasts()) return {};
  if (slab.memory.context != context && (slab.memory.context == nullptr || !slab.memory.context->alive()))
    pin(slab, start() + index * slab_bytes_, *context);
  return slab.memory;
}

// The mutex keeps a second thread from pinning it too, and from going on before the first has finished.
void Arena::pin(Slab& slab, Address start, Context& context) const {
  static constinit std::mutex pinning;
  Memory memory;
  try {
    const BlockingScope blocking(context);
    const std::lock_guard guard(pinning);
    if (slab.pinned_in == nullptr || !slab.pinned_in->alive()) {
      blocking->pin(start, slab_bytes_);
      slab.pinned_in = &context;
    }
    memory = locate(start);
    memory.context = slab.pinned_in;
  } catch (const Error& error) {
    if (error.fault() != Fault::memory) throw;
    slab.refusal.begin();
    say_once("pinning",
             std::string(error.what()) +
                 "; copies will be slower. Raise the job's memory limit or lower FERRY_PINNED_POOL");
  }
  if (own_) counters.pinned_bytes.subtract(slab.memory.bytes);
  if (own_) counters.pinned_bytes.add(memory.bytes);
  slab.memory = memory;
}

}  // namespace ferry::gpu
