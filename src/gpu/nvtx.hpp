// Ranges for Nsight Systems, in the NVTX domain "Ferry". Safe in any thread.
#pragma once

namespace ferry::gpu {

// Whether such a tool started this process.
bool nvtx_is_listening();
void push_nvtx_range(const char* name);
void pop_nvtx_range();

}  // namespace ferry::gpu
