// MPI's collectives.
#pragma once
#include "coll/call.hpp"

namespace ferry::coll {

// `request` is null for a blocking call.
int perform(const Call& call, MPI_Request* request);
// Whether it will fail at once, for this rank's arguments.
bool will_be_refused(const Call& call);

int ibarrier(MPI_Comm comm, MPI_Request* request);
int persistent_barrier(MPI_Comm comm, MPI_Request* request, const std::function<int()>& native);

}  // namespace ferry::coll
