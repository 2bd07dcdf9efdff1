// UCX remembers which addresses are GPU memory, which saves it about 12 us a message. It learns them from
// hooks on the allocator, so it can miss an allocation, and it never hears of a reset. Ferry leaves
// the cache on until either has happened. Everything here is safe in any thread, once MPI is running.
#pragma once
#include "support/numbers.hpp"

namespace ferry::compat {

// Whether the UCX with CUDA support that is loaded has the calls for that. They came with 1.12.
bool ucx_cache_is_within_reach();
// Call before the host MPI is given this GPU memory.
void check_ucx_cache(Address start, std::size_t bytes);
void switch_ucx_cache_off();

}  // namespace ferry::compat
