#include "message/local_copy.hpp"

#include "layout/copy.hpp"

namespace ferry::message {

void copy_now(Engine::Lock& lock, layout::Buffer& from, layout::Buffer& to, std::size_t bytes) {
  from.bind();
  to.bind();
  gpu::Completion completion;
  if (!layout::copy_behind_default_stream({from}, {to}, bytes, completion)) {
    gpu::StreamDependency from_gate = from.dependency();
    gpu::StreamDependency to_gate = to.dependency();
    lock.drive([&] { return to_gate.satisfied() && from_gate.satisfied(); });
    layout::copy({from}, {to}, bytes, completion);
  }
  gpu::submit_streams();
  lock.drive([&] { return completion.done(); });
}

HostCopy::HostCopy(std::size_t bytes, const layout::Buffer& partner)
    : space(bytes, partner.touches_gpu()), buffer(space.start(), bytes, space.use(partner.context())) {}

}  // namespace ferry::message
