// What the generated entry points call. None of Ferry's exceptions passes through them.
#pragma once
#include <initializer_list>

#include "coll/dispatch.hpp"
#include "coll/kept_call.hpp"
#include "compat/error_handlers.hpp"
#include "io/files.hpp"
#include "mpi/call_span.hpp"
#include "mpi/communicators.hpp"
#include "mpi/current_streams.hpp"
#include "mpi/declarations.hpp"
#include "mpi/guarded.hpp"
#include "mpi/lifetime.hpp"
#include "p2p/attached_buffer.hpp"
#include "p2p/completion.hpp"
#include "p2p/pack.hpp"
#include "p2p/partitioned.hpp"
#include "p2p/point_to_point.hpp"
#include "rma/access.hpp"
#include "rma/synchronization.hpp"

namespace ferry::mpi {

template <class Owner, class Native, class Describe, class Work>
int enter(const char* call, Owner owner, std::initializer_list<TypedPointer> buffers, const Native& native,
          const Describe& subject, const Work& work) {
  if (running_engine.load(std::memory_order_acquire) != nullptr) {
    const CallSpan span(call, subject);
    compat::HandlersDeferred handlers;
    const auto following = [&] {
      const CurrentStreams streams(owner, buffers);
      return work();
    };
    return handlers.finish(call, guarded(call, owner, following));
  }
  try {
    for (const TypedPointer& buffer : buffers) {
      if (gpu::kind_of(address_of(buffer.pointer)) != gpu::Kind::device) continue;
      throw Error(Fault::buffer, "GPU buffers work only while MPI is running");
    }
  } catch (...) {
    return raise_on(call, owner);
  }
  return native();
}

}  // namespace ferry::mpi
