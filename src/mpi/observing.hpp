// Sets up what watches the job's calls, and at its end gathers the report and the timeline.
#pragma once
#include "runtime/job.hpp"

namespace ferry::mpi {

// Both are collective. Rank 0's settings say what is gathered.
void begin_observing(const Job& job);
void end_observing(const Job& job);

}  // namespace ferry::mpi
