// The beginning and end of Ferry.
#pragma once

namespace ferry::mpi {

// False if MPI is running without Ferry, or has ended.
bool can_serve();

// Whether Ferry asks the host MPI for MPI_THREAD_MULTIPLE, whatever the program does.
bool raises_thread_level();

// After the host MPI has made a session, and before it finalizes one.
void session_began();
void session_is_ending();

// A process without a GPU driver does without an engine until it asks for a 16-bit float type.
// Returns false unless MPI is running.
bool start_engine();

int query_thread(int* level);

}  // namespace ferry::mpi
