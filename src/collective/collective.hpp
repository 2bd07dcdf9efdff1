// MPI's collectives.
#pragma once
#include "collective/call.hpp"

namespace ferry::collective {

// `request` is null for a blocking call.
int perform(const Call& call, MPI_Request* request);

}  // namespace ferry::collective
