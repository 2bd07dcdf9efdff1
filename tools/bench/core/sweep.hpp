#pragma once
#include "mpi.hpp"
#include "options.hpp"

namespace ferry::bench {

// Runs the test at every size, and returns the exit status. `plain` calls the MPI_ names and `bare` the
// PMPI_ names. What it throws, it throws on one rank only, and the job must then be aborted.
int sweep(const Options& options, Mpi& plain, Mpi& bare);

// A member's part in a trial: whether the data was right at every size.
bool try_every_size(const Options& options, Mpi& bare);

void complain(const std::string& text);

}  // namespace ferry::bench
