#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// Whether NCCL has such a collective and is worth using for it, as far as this rank can tell at once.
bool may_use_nccl(Collective& op);

// Whether no rank is known to have said no to that.
bool nccl_is_possible(const Collective& op);

// Every member calls it, with a way to make its part, which is nothing if its buffers do not suit NCCL.
// Returns false, with nothing written, unless NCCL can serve them all.
Task<bool> run_by_nccl(Collective& op, std::optional<gpu::Nccl::Call> (*make_call)(Collective&));

}  // namespace ferry::coll
