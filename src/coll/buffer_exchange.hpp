// How the ranks of a node put their GPU buffers within reach of the few that launch the work.
#pragma once
#include "coll/collective.hpp"
#include "transport/remote_buffer.hpp"

namespace ferry::coll {

// Whether a peer can map the whole buffer, and it lies in this context.
bool can_be_mapped(const layout::Buffer& buffer, const gpu::Context* context);

// Which of a node's members take part, and which works for each GPU: the first on it. All by local index.
class Workers {
 public:
  // A GPU of 0 stands for a member that takes no part.
  explicit Workers(std::span<const std::uint64_t> gpus);

  bool takes_part(std::size_t index) const { return worker_for_[index] != absent; }
  std::size_t worker_for(std::size_t index) const { return worker_for_[index]; }
  const RecycledVector<std::size_t>& all() const { return workers_; }

 private:
  static constexpr std::size_t absent = SIZE_MAX;
  RecycledVector<std::size_t> worker_for_, workers_;
};

// What a buffer is for. The meaning of the two numbers is the collective's.
struct BufferRole {
  std::uint64_t is_output, first, second;
};

struct OfferedBuffer {
  BufferRole role;
  const layout::Buffer* buffer;
  std::size_t worker;
};

struct MappedBuffer {
  std::size_t owner;
  BufferRole role;
  transport::RemoteBuffer remote;
};

// Gives each worker the buffers that are meant for it, its own too, in the order of their owners, once all
// their streams have passed. It ends when the work that `launch` starts on them has. Every member on the node
// calls it. Returns false, with nothing written, if a buffer cannot be mapped.
using Launch = std::function<void(RecycledVector<MappedBuffer>&, gpu::Completion&)>;
Task<bool> exchange_buffers(Collective& op, Topic topic, const Workers& workers,
                            std::span<const OfferedBuffer> offered, const Launch& launch);

}  // namespace ferry::coll
