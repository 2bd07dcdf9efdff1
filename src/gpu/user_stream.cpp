#include "gpu/user_stream.hpp"

namespace ferry::gpu {

// Asking about the legacy stream would ruin the capture of a blocking one.
Context& context_of_stream(void* stream, Context& buffers) {
  if (is_default_stream(stream) || stream == per_thread_stream()) return buffers;
  ContextHandle* const owner = device().context_of(static_cast<StreamHandle*>(stream));
  return owner == buffers.handle() ? buffers : context_of({.kind = Kind::device, .owner = owner});
}

}  // namespace ferry::gpu
