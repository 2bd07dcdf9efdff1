// MPI's calls on requests. Each array may mix Ferry's requests with the host MPI's.
#pragma once
#include <span>

#include "runtime/requests.hpp"

namespace ferry::p2p {

using Handles = std::span<MPI_Request>;

// Between polls of the host MPI: a round of progress, if there may be cause and no other thread has the lock.
void poll_without_waiting();

// Throws for a negative count or a null array.
Handles handles(int count, MPI_Request* array);

// Without a `flag`, these three block. `call` names the user's call in errors.
int complete_one(const char* call, MPI_Request* handle, int* flag, MPI_Status* status);
int complete_all(const char* call, Handles handles, int* flag, MPI_Status* statuses);
int complete_any(const char* call, Handles handles, int* index, int* flag, MPI_Status* status);
int complete_some(const char* call, bool block, Handles handles, int* count, int* indices,
                  MPI_Status* statuses);

// Null for the host MPI's own. If it is active, it then has an operation. It needs the lock.
Request* find_with_operation(MPI_Request handle);

int peek(MPI_Request handle, int* flag, MPI_Status* status);
// MPICH's MPIX_Request_is_complete, which returns the flag.
int has_completed(MPI_Request handle);
int peek_all(int count, const MPI_Request* array, int* flag, MPI_Status* statuses);
int peek_any(int count, const MPI_Request* array, int* index, int* flag, MPI_Status* status);
int peek_some(int count, const MPI_Request* array, int* found, int* indices, MPI_Status* statuses);
int start_all(const char* call, Handles handles);
int cancel(MPI_Request* handle);
int free_request(MPI_Request* handle);

}  // namespace ferry::p2p
