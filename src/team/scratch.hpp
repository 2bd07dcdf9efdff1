#pragma once
#include "gpu/context.hpp"
#include "gpu/host_space.hpp"
#include "layout/buffer.hpp"

namespace ferry::team {

// Memory from Ferry's pools that a collective works in.
class Scratch {
 public:
  Scratch() = default;
  // On the host, pinned for `context` if that is not null.
  static Scratch on_host(std::size_t bytes, gpu::Context* context);
  // On the context's GPU, or if that has no room, on the host.
  static Scratch near(std::size_t bytes, gpu::Context* context);

  bool on_gpu() const { return memory_.on_gpu(); }
  Address start() const { return start_; }
  // A buffer whose offset 0 lies `at` bytes into the memory.
  layout::Buffer holding(layout::Layout layout, std::int64_t at = 0) const;

 private:
  Lease on_device_;
  gpu::HostSpace on_host_;
  Address start_ = 0;
  gpu::Memory memory_;
};

}  // namespace ferry::team
