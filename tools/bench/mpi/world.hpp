#pragma once
#include <memory>

#include "core/mpi.hpp"

namespace ferry::bench {

// Collective. Each has a copy of MPI_COMM_WORLD to itself. The first calls the MPI_ names, and the
// second the PMPI_ names, which pass Ferry by.
std::unique_ptr<Mpi> plain_world();
std::unique_ptr<Mpi> bare_world();

}  // namespace ferry::bench
