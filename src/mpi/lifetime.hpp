// The beginning and end of Ferry, and of communicators.
#pragma once
#include "mpi/memory_kinds.hpp"

namespace ferry::mpi {

// False if MPI is running without Ferry, or has ended.
bool can_serve();

// Whether Ferry wants MPI_THREAD_MULTIPLE of the host MPI.
bool may_use_helper();

// After the host MPI has made a session, and before it finalizes one.
void session_began();
void session_is_ending();

// A process without a GPU driver does without an engine until it asks for a 16-bit float type.
// Returns false unless MPI is running.
bool start_engine();

// Takes and returns the error code of a call that makes a communicator.
int with_team(int code, const MPI_Comm* made, MPI_Comm parent);
int watch_duplication(int code, const MPI_Comm* made, MPI_Comm parent, MPI_Request* request,
                      const Assertion& assertion = {});
int query_thread(int* level);
int free_communicator(MPI_Comm* comm);
int disconnect_communicator(MPI_Comm* comm);

}  // namespace ferry::mpi
