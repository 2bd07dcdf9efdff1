// Where an exception becomes an MPI error.
#pragma once
#include <exception>

#include "datatype/host_mpi.hpp"

namespace ferry::message {

// An error of the host MPI's that no error handler has seen yet.
struct Unraised {
  int code;
};

struct Explained {
  int code;
  bool raised;
};

// Gives a failure of Ferry's own an error code whose text names `call` and the cause.
Explained explain(const char* call, const std::exception_ptr& failure) noexcept;

// Explains, and calls the communicator's error handler unless the host MPI has.
int raise(const char* call, MPI_Comm comm, const std::exception_ptr& failure) noexcept;

}  // namespace ferry::message
