// The thread that saves a rank's timeline as it grows, and warns of long waits. It makes no MPI call, and
// never takes the lock, so it goes on whatever the others wait for.
#pragma once
#include <string>

#include "support/profile.hpp"

namespace ferry::mpi {

// With no path it saves no timeline. Otherwise a SIGTERM that would end the process first waits for that.
void start_monitor(Profile& profile, int rank, const std::string& timeline_path);
void stop_monitor();
void remove_own_timeline();
// For MPI_Abort. The launcher may kill the other ranks without warning, so it waits for their monitors too.
void let_timelines_be_saved();

}  // namespace ferry::mpi
