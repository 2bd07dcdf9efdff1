// The beginning and end of the user's communicators.
#pragma once
#include "mpi/blocking_calls.hpp"
#include "mpi/memory_kinds.hpp"

namespace ferry::mpi {

// These take and return the error code of a call that has made a communicator: collectively over `parent`, or
// else among the new one's own processes.
int derive_communicator(int code, MPI_Comm parent, const MPI_Comm* made);
int join_communicator(int code, const MPI_Comm* made);

template <class Call>
int make_communicator(MPI_Comm parent, const MPI_Comm* made, const Call& call) {
  return derive_communicator(in_order(parent, call), parent, made);
}

int start_duplication(MPI_Comm parent, const MPI_Comm* made, MPI_Request* request,
                      const std::function<int()>& host_call, const Assertion& assertion = {});
int free_communicator(MPI_Comm* comm);
int disconnect_communicator(MPI_Comm* comm);

}  // namespace ferry::mpi
