// Fused copies between a user's buffer and packed bytes.
#pragma once
#include "gpu/context.hpp"
#include "layout/buffer.hpp"

namespace ferry::layout {

// The context of a bound buffer that lies in one GPU allocation, else null.
inline gpu::Context* sole_context_of(const Buffer& buffer) {
  return buffer.runs().size() == 1 && buffer.runs().front().memory.on_gpu()
             ? buffer.runs().front().memory.context
             : nullptr;
}

// Queues `copy` for such a buffer, as `job` says but for the user's end. Returns false, having done nothing,
// if its context does not accept it. May give up the lock.
bool start_fused(gpu::FusedCopy& copy, const Buffer& user, const gpu::FusedJob& job, bool ordered);

}  // namespace ferry::layout
