// What the generated entry points call. None of Ferry's exceptions passes through them.
#pragma once
#include <initializer_list>

#include "collective/collective.hpp"
#include "collective/kept_call.hpp"
#include "io/files.hpp"
#include "io/ompio.hpp"
#include "message/attached_buffer.hpp"
#include "message/error_handlers.hpp"
#include "message/errors.hpp"
#include "message/pack.hpp"
#include "message/partitioned.hpp"
#include "message/point_to_point.hpp"
#include "message/waiting.hpp"
#include "mpi/declarations.hpp"
#include "mpi/lifetime.hpp"
#include "mpi/observing.hpp"
#include "rma/access.hpp"
#include "rma/synchronization.hpp"
#include "route/native.hpp"

namespace ferry::mpi {

// Explains the exception being handled, and gives it to the owner's error handler.
template <class Owner>
int raise_on(const char* call, Owner owner) noexcept {
  if constexpr (std::is_same_v<Owner, MPI_File>) {
    const message::Explained error = message::explain(call, std::current_exception());
    if (!error.raised) PMPI_File_call_errhandler(owner, error.code);
    return error.code;
  } else {
    return message::raise(call, owner, std::current_exception());
  }
}

// MPICH's handles are all ints, so a window needs a type of its own.
struct Window {
  MPI_Win handle;
};

inline int raise_on(const char* call, Window window) noexcept {
  const message::Explained error = message::explain(call, std::current_exception());
  if (!error.raised) PMPI_Win_call_errhandler(window.handle, error.code);
  return error.code;
}

template <class Owner, class Work>
int guarded(const char* call, Owner owner, const Work& work) noexcept {
  try {
    route::ResetWatch::look();
    const int code = work();
    if (message::engine().has_freed_receives()) message::engine().settle_freed_receives();
    if (message::any_let_go.load(std::memory_order_relaxed)) message::free_communicators_let_go();
    return code;
  } catch (...) {
    return raise_on(call, owner);
  }
}

template <class Owner, class Native, class Work>
int enter(const char* call, Owner owner, std::initializer_list<const void*> buffers, const Native& native,
          const Work& work) {
  if (message::running_engine.load(std::memory_order_acquire) != nullptr) {
    const CallSpan span(call);
    message::HandlersDeferred handlers;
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
