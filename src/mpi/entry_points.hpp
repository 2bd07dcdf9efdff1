// What the generated entry points call. No exception passes through them.
#pragma once
#include <algorithm>
#include <functional>
#include <initializer_list>

#include "collective/collective.hpp"
#include "message/errors.hpp"
#include "message/pack.hpp"
#include "message/point_to_point.hpp"
#include "message/waiting.hpp"
#include "mpi/declarations.hpp"
#include "mpi/lifetime.hpp"

namespace ferry::mpi {

// Explains the exception being handled, and gives it to the owner's error handler.
template <class Owner>
int raise_on(const char* call, Owner owner) noexcept {
  if constexpr (std::is_same_v<Owner, MPI_File>) {
    const int code = message::explain(call, std::current_exception()).code;
    PMPI_File_call_errhandler(owner, code);
    return code;
  } else {
    return message::raise(call, owner, std::current_exception());
  }
}

// MPICH's handles are all ints, so a window needs a type of its own.
struct Window {
  MPI_Win handle;
};

inline int raise_on(const char* call, Window window) noexcept {
  const int code = message::explain(call, std::current_exception()).code;
  PMPI_Win_call_errhandler(window.handle, code);
  return code;
}

template <class Owner, class Native, class Work>
int enter(const char* call, Owner owner, std::initializer_list<const void*> buffers, const Native& native,
          const Work& work) noexcept {
  try {
    if (message::running_engine.load(std::memory_order_acquire) != nullptr) return work();
    if (std::ranges::any_of(buffers, [](const void* buffer) {
          return gpu::kind_of(address_of(buffer)) == gpu::Kind::device;
        })) {
      throw Error(Fault::buffer, "GPU buffers work only between MPI_Init and MPI_Finalize");
    }
  } catch (...) {
    return raise_on(call, owner);
  }
  return native();
}

template <class Owner, class Native>
int host_only(const char* call, Owner owner, std::initializer_list<datatype::Data> buffers,
              const Native& native) noexcept {
  try {
    if (std::ranges::any_of(buffers, &datatype::Data::touches_gpu)) {
      throw Error(Fault::buffer, "Ferry does not support GPU buffers in this call; pass host memory");
    }
  } catch (...) {
    return raise_on(call, owner);
  }
  return native();
}

// A std::function holds a reference without allocating. It is valid within the full expression.
template <class Callable>
auto by_reference(const Callable& callable) {
  return std::cref(callable);
}

// Keeps a call away from the moments in which a poll has muted MPI_COMM_WORLD's error handler.
template <class Native>
int between_polls(const Native& native) {
  const message::Engine::Lock lock(message::engine());
  return native();
}

}  // namespace ferry::mpi
