// Copies between any two buffers, whatever their layouts and memory. Each may give up the lock, to make
// what it needs on first use, so keep other threads from its arguments.
#pragma once
#include "gpu/batched_stream.hpp"
#include "layout/buffer.hpp"

namespace ferry::layout {

// A buffer from one packed position on.
struct Place {
  const Buffer& buffer;
  std::size_t at = 0;
};

// Adds the copy to the streams' open batches; what only the CPU can do is done at once. Both
// buffers' dependencies must be satisfied, and the buffers must outlive `completion`.
void copy(Place from, Place to, std::size_t bytes, gpu::Completion& completion);

// Like `copy`, but puts the work on the default stream, behind what that holds. Returns false, having done
// nothing, if that would not satisfy `dependency`, or would take the CPU or a second context.
bool copy_behind_default_stream(Place from, Place to, std::size_t bytes,
                                const gpu::StreamDependency& dependency, gpu::Completion& completion);

// What the copy engines would take for this layout, beyond the time for its bytes.
double copy_engine_microseconds(const Layout& layout);

}  // namespace ferry::layout
