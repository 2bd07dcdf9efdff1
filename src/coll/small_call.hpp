// The small sums and broadcasts of a solver's loop. They are staged like any small call, with none of the
// work that other arguments need.
#pragma once
#include "coll/call.hpp"
#include "runtime/communicator.hpp"

namespace ferry::coll {

inline bool has_one_block(const Call& call) {
  return call.timing == Timing::blocking &&
         (call.kind == Kind::allreduce || call.kind == Kind::bcast || call.kind == Kind::reduce);
}

// Returns false, having done nothing, unless it is such a call, on GPU arrays whose copies can be fused.
bool perform_small_call(const Call& call, Communicator& communicator);

}  // namespace ferry::coll
