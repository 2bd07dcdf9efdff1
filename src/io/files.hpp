// MPI-IO on GPU buffers. The host MPI reads or writes host copies with the same type signature.
#pragma once
#include "io/access.hpp"

namespace ferry::io {

// A blocking call has a `status`, a non-blocking one a `request`, and the first half of a split one neither.
int perform(const Access& access, MPI_Status* status, MPI_Request* request, const HostCall& host_call);
// Whether it will fail at once, for this rank's arguments.
bool is_malformed(const Access& access);
// The second half of a split one.
int end_access(MPI_File file, const void* buffer, MPI_Status* status, const HostCall& host_call);

// These take and return the error code of the host MPI's call.
int opened(int code, MPI_Comm comm, const MPI_File* file);
int close(MPI_File* file);

}  // namespace ferry::io
