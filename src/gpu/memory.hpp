#pragma once
#include "support/numbers.hpp"
#include "support/ticks.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

class Context;
struct ContextHandle;

// `device` covers everything that the host MPI must not see, managed memory too.
enum class Kind : std::uint8_t { pageable, pinned, device };

// GPU allocations are carved from blocks of addresses of at least this size, so no GPU memory
// lies between two host addresses that are closer than this.
constexpr std::size_t address_block_bytes = 2 * MiB;

// The allocation that an address lies in. For pageable memory only `kind` is known.
struct Memory {
  Kind kind = Kind::pageable;
  bool exportable = false;  // another process can map it
  int ordinal = -1;
  ContextHandle* owner = nullptr;  // null for pool and VMM memory
  std::uint64_t id = 0;            // differs when an address is reused
  Address start = 0;
  std::size_t bytes = 0;
  Context* context = nullptr;  // where Ferry works on it; see `context_of`

  bool on_gpu() const { return kind == Kind::device; }
  bool covers(Address from, Address to) const { return from >= start && from <= to && to <= start + bytes; }
};

// A page that held a host buffer a moment ago. To become GPU memory it would have to be unmapped,
// and then mapped by the driver, which takes many times the lifetime of this record.
struct HostPage {
  static constexpr std::size_t bytes = 4 * KiB;  // no system's pages are smaller
  Address number = 0;
  Ticks last_use = 0;
  Kind kind = Kind::pageable;

  // For an address that is known to be in use now, which renews the record.
  bool still_holds(Address address, LazyTicks& now) {
    if (address / bytes != number || now() - last_use >= tuning::host_page_lifetime) return false;
    last_use = now();
    return true;
  }
};

// These are safe in any thread, and create nothing.
Kind kind_of(Address address);
// For an address that is known to be in use. A burst of calls on one host page asks the driver once. After a
// local failure it says `device`, so that the caller meets that failure again where it can handle it.
Kind kind_of_buffer(Address address, LazyTicks& now);
// What that has last found in this thread. It may be stale, and is if there is none.
HostPage recent_page(Address address);
Memory locate(Address address);
// Whether it lies in one of the two GPU allocations that this thread located last. It asks nobody, and
// may be out of date.
bool was_on_gpu(Address address);

}  // namespace ferry::gpu
