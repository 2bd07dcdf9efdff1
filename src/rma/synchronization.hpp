// The calls that open and close a window's epochs. `native` is the host MPI's own.
//
// Those that hand this rank's GPU memory to others first wait for its default stream.
#pragma once
#include "rma/creation.hpp"
#include "rma/service.hpp"

namespace ferry::rma {

constexpr int every_rank = Service::every_rank;

int fence(MPI_Win handle, int assertions, const Native& native);

int post(MPI_Win handle, MPI_Group origins, const Native& native);
int start(MPI_Win handle, MPI_Group targets, const Native& native);
int complete(MPI_Win handle, const Native& native);
// MPI_Win_test, or without a `flag` MPI_Win_wait.
int wait(MPI_Win handle, const int* flag, const Native& native);

// These take `every_rank` for the calls that end in _all.
int lock(MPI_Win handle, int rank, int assertions, const Native& native);
int unlock(MPI_Win handle, int rank, const Native& native);
int flush(MPI_Win handle, int rank, const Native& native);

int sync(MPI_Win handle, const Native& native);

}  // namespace ferry::rma
