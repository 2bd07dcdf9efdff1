// Ranges for the vendor's profiler, in the domain "Ferry". Safe in any thread.
#pragma once
#include "gpu/device.hpp"

namespace ferry::gpu {

// Whether such a tool started this process.
inline bool nvtx_is_listening() { return device().profiler_is_listening(); }
inline void push_nvtx_range(const char* name) { device().push_range(name); }
inline void pop_nvtx_range() { device().pop_range(); }

}  // namespace ferry::gpu
