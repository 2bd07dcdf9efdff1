#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// This rank's part as NCCL takes it, or nothing if its buffers do not suit NCCL.
std::optional<gpu::Nccl::Call> nccl_call_for(Collective& op);

}  // namespace ferry::coll
