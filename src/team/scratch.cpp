#include "team/scratch.hpp"

namespace ferry::team {

Scratch Scratch::on_host(std::size_t bytes, gpu::Context* context) {
  Scratch scratch;
  scratch.on_host_ = gpu::HostSpace(bytes, context != nullptr);
  scratch.start_ = scratch.on_host_.start();
  scratch.memory_ = scratch.on_host_.use(context);
  return scratch;
}

Scratch Scratch::near(std::size_t bytes, gpu::Context* context) {
  Scratch scratch;
  if (context != nullptr) scratch.on_device_ = context->pool().take(bytes);
  if (!scratch.on_device_) return on_host(bytes, context);
  scratch.start_ = scratch.on_device_.start();
  scratch.memory_ = context->pool().memory_of(scratch.on_device_);
  return scratch;
}

layout::Buffer Scratch::holding(layout::Layout layout, std::int64_t at) const {
  SmallList<layout::Run> runs;
  if (layout.bytes() > 0) runs.push_back({0, layout.bytes(), displaced(start_, at), memory_});
  return {std::move(layout), std::move(runs)};
}

}  // namespace ferry::team
