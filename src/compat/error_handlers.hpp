// The user's communicator error handlers.
//
// At MPI_THREAD_MULTIPLE, MPICH 4 and 5 run a handler under a lock that even MPI_Abort needs, and Ferry may
// hold its own lock too. So within a call that Ferry wraps, a handler is only noted, and runs as that call
// returns. There it may also throw. An error on the helper thread is left to the call that completes its
// request.
#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::compat {

int create_error_handler(MPI_Comm_errhandler_function* function, MPI_Errhandler* handler);

// Spans one wrapped call.
class HandlersDeferred : Immovable {
 public:
  HandlersDeferred() : outer_(std::exchange(innermost, this)) {}
  ~HandlersDeferred() { innermost = outer_; }

  // Runs the first handler that the call raised, if any, and returns `code`.
  int finish(const char* call, int code) {
    innermost = outer_;
    if (function_ != nullptr) function_(&comm_, &code_, call, nullptr);
    return code;
  }

  static void invoke(MPI_Comm_errhandler_function* function, MPI_Comm* comm, int* code);

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local HandlersDeferred* innermost = nullptr;
  HandlersDeferred* outer_;
  MPI_Comm_errhandler_function* function_ = nullptr;
  MPI_Comm comm_ = MPI_COMM_NULL;
  int code_ = MPI_SUCCESS;
};

}  // namespace ferry::compat
