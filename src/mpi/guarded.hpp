// The boundary at which Ferry's exceptions become MPI errors.
#pragma once
#include "compat/gpu_aware_mpi.hpp"
#include "mpi/engine_lifetime.hpp"
#include "runtime/engine.hpp"
#include "runtime/errors.hpp"
#include "runtime/late_failures.hpp"
#include "runtime/postponed.hpp"
#include "transport/stream/launch_queue.hpp"

namespace ferry::mpi {

// Explains the exception being handled, and gives it to the owner's error handler.
template <class Owner>
int raise_on(const char* call, Owner owner) noexcept {
  if constexpr (std::is_same_v<Owner, MPI_File>) {
    const Explained error = explain(call, std::current_exception());
    if (!error.raised) PMPI_File_call_errhandler(owner, error.code);
    return error.code;
  } else {
    return raise(call, owner, std::current_exception());
  }
}

// MPICH's handles are all ints, so a window needs a type of its own.
struct Window {
  MPI_Win handle;
};

inline int raise_on(const char* call, Window window) noexcept {
  const Explained error = explain(call, std::current_exception());
  if (!error.raised) PMPI_Win_call_errhandler(window.handle, error.code);
  return error.code;
}

// A late failure is raised before the work, which may hang because of it, and is returned unless that fails
// too.
template <class Owner, class Work>
int guarded(const char* call, Owner owner, const Work& work) noexcept {
  const auto late_code = [] {
    return any_late_failure.load(std::memory_order_relaxed) ? raise_late_failures() : MPI_SUCCESS;
  };
  transport::call_burst.enter();
  const int earlier = late_code();
  int code = MPI_SUCCESS;
  try {
    compat::ResetWatch::look();
    code = work();
    if (engine().requests.has_detached_receives()) settle_freed_receives();
    if (any_postponed.load(std::memory_order_relaxed)) run_postponed();
  } catch (...) {
    code = raise_on(call, owner);
  }
  transport::call_burst.leave();
  if (code == MPI_SUCCESS) code = earlier;
  return code == MPI_SUCCESS ? late_code() : code;
}

}  // namespace ferry::mpi
