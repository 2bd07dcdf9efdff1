// What the generated entry points call. None of Ferry's exceptions passes through them.
#pragma once
#include <initializer_list>

#include "coll/dispatch.hpp"
#include "coll/kept_call.hpp"
#include "compat/error_handlers.hpp"
#include "compat/gpu_aware_mpi.hpp"
#include "io/files.hpp"
#include "mpi/communicators.hpp"
#include "mpi/declarations.hpp"
#include "mpi/engine_lifetime.hpp"
#include "mpi/lifetime.hpp"
#include "mpi/observing.hpp"
#include "p2p/attached_buffer.hpp"
#include "p2p/completion.hpp"
#include "p2p/pack.hpp"
#include "p2p/partitioned.hpp"
#include "p2p/point_to_point.hpp"
#include "rma/access.hpp"
#include "rma/synchronization.hpp"
#include "runtime/errors.hpp"
#include "runtime/postponed.hpp"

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

template <class Owner, class Work>
int guarded(const char* call, Owner owner, const Work& work) noexcept {
  try {
    compat::ResetWatch::look();
    const int code = work();
    if (engine().requests.has_detached_receives()) settle_freed_receives();
    if (any_postponed.load(std::memory_order_relaxed)) run_postponed();
    return code;
  } catch (...) {
    return raise_on(call, owner);
  }
}

template <class Owner, class Native, class Work>
int enter(const char* call, Owner owner, std::initializer_list<const void*> buffers, const Native& native,
          const Work& work) {
  if (running_engine.load(std::memory_order_acquire) != nullptr) {
    const CallSpan span(call);
    compat::HandlersDeferred handlers;
    return handlers.finish(call, guarded(call, owner, work));
  }
  try {
    for (const void* buffer : buffers) {
      if (gpu::kind_of(address_of(buffer)) != gpu::Kind::device) continue;
      throw Error(Fault::buffer, "GPU buffers work only while MPI is running");
    }
  } catch (...) {
    return raise_on(call, owner);
  }
  return native();
}

}  // namespace ferry::mpi
