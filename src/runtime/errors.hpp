// Where an exception becomes an MPI error.
#pragma once
#include <exception>

#include "compat/host_mpi.hpp"

namespace ferry {

struct Explained {
  int code;
  bool raised;
};

// Gives a failure of Ferry's own an error code whose text names `call` and the cause.
Explained explain(const char* call, const std::exception_ptr& failure) noexcept;

// Explains, and calls the communicator's error handler unless the host MPI has.
int raise(const char* call, MPI_Comm comm, const std::exception_ptr& failure) noexcept;

}  // namespace ferry
