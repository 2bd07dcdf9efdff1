#pragma once

namespace ferry::mpi {

// What a layer above Ferry calls in place of dlsym. For a PMPI name it gives Ferry's entry point. Any other
// lookup is dlsym's own, made as if by the caller.
void* profiler_dlsym(void* handle, const char* name);

}  // namespace ferry::mpi
