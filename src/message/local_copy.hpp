#pragma once
#include "gpu/host_space.hpp"
#include "layout/buffer.hpp"
#include "message/engine.hpp"

namespace ferry::message {

// Copies as cudaMemcpy would: after the work on the default stream, and complete on return.
void copy_now(Engine::Lock& lock, layout::Buffer& from, layout::Buffer& to, std::size_t bytes);

// Packed bytes in Ferry's own host memory, pinned for `partner` where possible.
struct HostCopy {
  HostCopy() = default;
  HostCopy(std::size_t bytes, const layout::Buffer& partner);
  std::byte* data() const { return pointer_to(space.start()); }

  gpu::HostSpace space;
  layout::Buffer buffer;
};

}  // namespace ferry::message
