// The objects behind MPIX_Stream handles, and the communicators that hold them. Safe in any thread.
//
// A GPU stream is always Ferry's. Any other is the host MPI's if that has streams, and else Ferry's too.
#pragma once
#include <dlfcn.h>

#include <functional>
#include <optional>
#include <span>

#include "compat/error_handlers.hpp"
#include "mpi/declarations.hpp"
#include "mpi/guarded.hpp"
// After the host MPI's own.
#include "ferry/mpi-ext/mpi-ext.h"

namespace ferry::mpi {

// One of the host MPI's stream calls, or null. Ferry may have been built with an MPICH that had none.
template <class... Parameters>
auto host_stream_call(const char* name) {
  return reinterpret_cast<int (*)(Parameters...)>(dlsym(RTLD_DEFAULT, name));
}

// Runs the work of an MPIX call, which needs no engine.
template <class Work>
int stream_call(const char* call, MPI_Comm comm, const Work& work) {
  compat::HandlersDeferred handlers;
  int code = MPI_SUCCESS;
  try {
    code = work();
  } catch (...) {
    code = raise_on(call, comm);
  }
  return handlers.finish(call, code);
}

inline void check_argument(bool valid) {
  if (!valid) throw Unraised{MPI_ERR_ARG};
}

// Whether the handle has the form of Ferry's, which no valid one of MPICH's has.
bool is_own_stream(MPIX_Stream handle);
MPIX_Stream make_own_stream(std::optional<void*> gpu_stream);
void free_own_stream(MPIX_Stream handle);
// What the host MPI gets in its place. It throws for one of Ferry's that has been freed.
MPIX_Stream stream_for_host(MPIX_Stream handle);

// Makes a communicator with `host_call`, collectively over `parent`. It and its duplicates then hold the
// streams.
int make_stream_communicator(MPI_Comm parent, std::span<const MPIX_Stream> streams, const MPI_Comm* made,
                             const std::function<int()>& host_call);
// Nothing unless the communicator's stream of that index is Ferry's.
std::optional<MPIX_Stream> own_stream_of(MPI_Comm comm, int index);
// Nothing unless it has just one stream, and that is a GPU's.
std::optional<void*> gpu_stream_of(MPI_Comm comm);

}  // namespace ferry::mpi
