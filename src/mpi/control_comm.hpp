#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::mpi {

// Ferry's first collective step, which makes the job's control communicator. Once it returns, every rank is
// known to have Ferry. If it takes long, a line says that some may not.
MPI_Comm make_control_comm();

}  // namespace ferry::mpi
