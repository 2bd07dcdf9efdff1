// One library serves every version of its ABI. It is built with all the calls that Ferry knows, and fits
// itself to the host MPI as soon as it sees one. Both functions need `map.host()`, may be repeated, and throw
// if the system refuses.
#pragma once
#include "mpi/link_map.hpp"

namespace ferry::mpi {

// Withdraws Ferry's entry points for calls that the host MPI lacks, and binds what Ferry could not as it
// loaded.
void fit_to_host_mpi(const LinkMap& map);

// Programs test a weak symbol to learn whether the MPI has a call, and may have been given Ferry's by now.
void clear_withdrawn_imports(const LinkMap& map, const LoadedObject& object);

}  // namespace ferry::mpi
