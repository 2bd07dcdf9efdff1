// The host MPI may have calls that move data and that Ferry does not know. Unless that MPI is GPU-aware, they
// refuse GPU buffers, which would crash it.
#pragma once
#include "mpi/link_map.hpp"

namespace ferry::mpi {

// Leads the object's imports of such calls, or the host MPI's exports, through a check. It needs
// `map.host()`, and throws if the system refuses.
void guard_unknown_calls(const LinkMap& map, const LoadedObject& object);

}  // namespace ferry::mpi
