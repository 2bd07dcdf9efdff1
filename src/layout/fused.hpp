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

// Whether `start_fused` is likely to queue a copy for it without asking the default stream.
inline bool fuses_at_once(const Buffer& buffer) {
  gpu::Context* const context = sole_context_of(buffer);
  return context != nullptr && context->fused().accepts(gpu::FusedQueue::Order::behind_mark);
}

// Queues `copy` for such a buffer, as `job` says but for the user's end, so that it follows `dependency`. It
// does nothing if it must wait for a stream or is refused. May give up the lock.
enum class Fusing { queued, must_wait, refused };
Fusing start_fused(gpu::FusedCopy& copy, const Buffer& user, const gpu::FusedJob& job,
                   gpu::StreamDependency& dependency);

}  // namespace ferry::layout
