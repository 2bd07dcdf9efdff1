#pragma once
#include "team/effort.hpp"

namespace ferry::team {

// Whether NCCL is worth a vote. The answer is the same on every member.
bool nccl_may_serve(const Team& team, std::size_t bytes, bool blocking);

// Every member calls it, with its part if its buffers suit NCCL. Returns false, with nothing
// written, unless NCCL can serve them all.
Task<bool> run_by_nccl(Effort& effort, std::optional<gpu::Nccl::Call> call);

}  // namespace ferry::team
