#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::compat {

// A private copy of MPI_COMM_WORLD, given its group. It is collective. If a rank runs without Ferry, it never
// returns, but no receive, probe or collective of that rank's matches its messages.
MPI_Comm first_private_comm(MPI_Group everyone);

}  // namespace ferry::compat
