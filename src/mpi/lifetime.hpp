// The beginning and end of Ferry, and of communicators.
#pragma once
#include <mpi.h>

namespace ferry::mpi {

// False if MPI is running without Ferry, or has ended.
bool can_serve();

int query_thread(int* level);
int free_communicator(MPI_Comm* comm);
int disconnect_communicator(MPI_Comm* comm);

}  // namespace ferry::mpi
