// Finds out whether the bare MPI can run a test on GPU buffers, at no risk to this job.
//
// A child process, the starter, begins an MPI job of its own and spawns a few members, which take one
// checked step at every size. Where the MPI cannot spawn, the child tries messages alone.
#pragma once
#include "options.hpp"

namespace ferry::bench {

// What the child prints once the members run, and once all their data has been right.
constexpr const char* trial_started = "ferry bench: the trial has started\n";
constexpr const char* trial_passed = "ferry bench: the trial has passed\n";

constexpr const char* trial_cannot_start =
    "the MPI would not start a trial outside its launcher; --trust-mpi does without one";

// Empty if it can, and otherwise the reason.
std::string why_bare_mpi_cannot(const Options& options, int ranks);

}  // namespace ferry::bench
