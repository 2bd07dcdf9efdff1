// What HIP knows of an address, and whether a device has been reset.
#pragma once
#include "gpu/memory.hpp"

namespace ferry::gpu::hip {

// HIP has devices where CUDA has contexts.
inline ContextHandle* context_for(int ordinal) {
  return reinterpret_cast<ContextHandle*>(pointer_to(static_cast<Address>(ordinal) + 1));
}
inline int ordinal_of(ContextHandle* context) { return static_cast<int>(address_of(context)) - 1; }

Kind kind_at(Address address);
Memory memory_at(Address address);
// For a copy of rows. Left to find that itself, ROCm 6.0 adds the offset into pinned or managed memory twice.
int direction_of(const void* to, const void* from);
// HIP does not tell beforehand which allocations it can share.
void note_unexportable(Address start);

// A number that changes when the device is reset. The first needs the device current, and may allocate.
std::uint64_t generation_of(int ordinal);
bool has_generation(int ordinal, std::uint64_t generation) noexcept;

}  // namespace ferry::gpu::hip
