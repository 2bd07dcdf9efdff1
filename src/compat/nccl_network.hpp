// NCCL takes sockets where it has no support for a node's network, and has no call that says so. But whoever
// uses an RDMA card keeps its device open.
#pragma once

namespace ferry::compat {

// Call as MPI_Init ends, when the cards that are open are the host MPI's.
void note_host_mpi_network();

// Whether the host MPI uses such a card and NCCL does not. Ask while there is an NCCL communicator.
bool nccl_lacks_host_mpi_network();

}  // namespace ferry::compat
