// Collectives that involve no other rank.
#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// On a communicator of one rank, one copy does any of them. There, host MPIs also
// misplace the block, and would write outside a staging area.
Task<> copy_alone(Collective& op);

// MPI_Reduce_local.
Task<> reduce_locally(Collective& op);

}  // namespace ferry::coll
