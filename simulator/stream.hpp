// Streams run their work late, so that a missing wait shows as wrong data.
#pragma once
#include <functional>

#include "context.hpp"

namespace ferry::sim {

// Work that may wait. It is called now and then until it says that it has ended. A Failure from it becomes
// the context's sticky error.
using Step = std::function<bool()>;

// What a call puts on a stream. A graph runs it many times, so each `start` must give a step with state of
// its own. Without `start`, it only takes its place in the order.
struct Operation {
  std::function<Step()> start{};
  bool on_host = false;  // a host function, which gets a thread of its own
};

// The moment at which a stream has finished `count` operations.
struct Point {
  CUstream stream = nullptr;
  std::uint64_t count = 0;
};

// Throws for a stream or event that a reset destroyed, or whose context has failed.
template <class Handle>
Handle valid(Handle handle) {
  require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
  require(handle->context->alive && handle->context->id == handle->context_id,
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(handle->context->sticky == CUDA_SUCCESS, handle->context->sticky);
  return handle;
}

CUstream new_stream(CUctx_st& context, bool blocking);
// Its work still runs.
void destroy_stream(CUstream resolved);
// Turns the default stream's names into a stream. Throws for a stream that a reset destroyed.
CUstream resolve(CUstream stream);
CUctx_st& context_of(CUstream resolved);
bool is_blocking(CUstream resolved);

Operation in_one_step(std::function<void()> work);
// A stream that captures records the operation, and any other runs it.
void enqueue(CUstream resolved, Operation operation);
// Runs the operation behind the stream's work and `after`, whatever is being captured. Returns its end.
Point submit(CUstream resolved, const Operation& operation, std::vector<Point> after);

// What new work on a stream waits for. The default stream and blocking streams wait for each other.
std::vector<Point> tails_before(CUstream resolved);
bool reached(const std::vector<Point>& points);

// These let go of the lock while they wait for a host function or a step.
void run_up_to(const std::vector<Point>& points);
void finish(CUstream resolved);
void finish_all(CUctx_st& context);

}  // namespace ferry::sim
