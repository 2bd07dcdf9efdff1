#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// Whether NCCL has such a collective and is worth using for it, as far as this rank can tell at once.
bool may_use_nccl(Collective& op);

// Every member calls it, once all have said yes to that. Returns false, with nothing written, unless NCCL can
// serve them all, and has connected them for it. A rank whose operation has a stream leaves its part to that.
Task<bool> run_by_nccl(Collective& op);
// The same, if the call's agreement shows that they have.
Task<bool> run_by_nccl_if_agreed(Collective& op);

}  // namespace ferry::coll
