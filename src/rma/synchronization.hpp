// The calls that open and close a window's epochs. `host_call` is the host MPI's own.
//
// Those that hand this rank's GPU memory to others first wait for its default stream.
#pragma once
#include "rma/creation.hpp"
#include "rma/service.hpp"

namespace ferry::rma {

int fence(MPI_Win handle, int assertions, const HostCall& host_call);

int post(MPI_Win handle, MPI_Group origins, const HostCall& host_call);
int start(MPI_Win handle, MPI_Group targets, const HostCall& host_call);
int complete(MPI_Win handle, const HostCall& host_call);
// MPI_Win_test, or without a `flag` MPI_Win_wait.
int wait(MPI_Win handle, const int* flag, const HostCall& host_call);

// These take `every_rank` for the calls that end in _all.
int lock(MPI_Win handle, int kind, int rank, int assertions);
int unlock(MPI_Win handle, int rank, const HostCall& host_call);
int flush(MPI_Win handle, int rank, const HostCall& host_call);

int sync(MPI_Win handle, const HostCall& host_call);

// Under a lock: completes all staged calls, so that their copies go.
void complete_staged(MPI_Win handle);

}  // namespace ferry::rma
