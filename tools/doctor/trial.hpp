// Gives the host MPI GPU buffers without Ferry, in a process of its own.
#pragma once
#include <chrono>

#include "host.hpp"
#include "report.hpp"

namespace ferry::doctor {

inline constexpr const char* trial_mode = "trial";

// Call it before MPI or the driver has started: it forks.
Trial run_trial(std::chrono::seconds limit);
// What this program does when that starts it again in `trial_mode`.
int be_trial(Mpi& mpi);

}  // namespace ferry::doctor
