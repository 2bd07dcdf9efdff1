// Streams run their work late, so that a missing wait shows as wrong data.
#pragma once
#include <functional>

#include "context.hpp"

namespace ferry::sim {

CUstream new_stream(CUctx_st& context, bool blocking);
// Turns the default stream's names into a stream. Throws for a stream that a reset destroyed.
CUstream resolve(CUstream stream);
CUctx_st& context_of(CUstream resolved);

// A Failure from `work` becomes the context's sticky error.
void enqueue(CUstream resolved, std::function<void()> work);

// For work that may wait: `step` is called now and then until it says that it has ended.
void enqueue_steps(CUstream resolved, std::function<bool()> step);
// Both let go of the lock while they wait for a host function or such work.
void finish(CUstream resolved);
void finish_all(CUctx_st& context);

}  // namespace ferry::sim
