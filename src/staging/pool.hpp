// The memory that data is staged in: the pinned pool, each context's device pool, and beyond them pageable
// memory. Use it under the lock; taking or viewing a block may give that up for a moment.
#pragma once
#include <memory>

#include "layout/buffer.hpp"
#include "runtime/operation_context.hpp"
#include "support/mapping.hpp"
#include "support/range_allocator.hpp"

namespace ferry::staging {

// The context to stage a buffer's data for. Null for host memory, which needs no pinned partner.
inline gpu::Context* gpu_context_of(const layout::Buffer& buffer) {
  return buffer.touches_gpu() ? buffer.context() : nullptr;
}

// The most that one block of the pinned pool holds.
std::size_t slab_bytes();

class Block {
 public:
  Block() = default;
  Block(Block&&) noexcept = default;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  // These three return an empty block if the pool has no room.
  static Block pinned(std::size_t bytes, gpu::Context* context);
  // From the half of the pinned pool that is kept for chunks of matched messages. Those always drain, so
  // waiting for `room` is safe, however much other data waits in the other half.
  static Block draining(std::size_t bytes, gpu::Context* context);
  static Block on_device(std::size_t bytes, gpu::Context* context);

  // Pinned if there is a context and room, else pageable. Throws if there is no memory. A large block costs
  // nothing until it is viewed, since most only ever receive a ticket.
  static Block on_host(std::size_t bytes, gpu::Context* context);
  // On the context's GPU if that has room, else on the host.
  static Block near(std::size_t bytes, gpu::Context* context);
  // For the host MPI to read or write once the operation has failed, perhaps for want of memory.
  static Block sink(std::size_t bytes);
  // On the host, or if `op` has failed or now does, a sink.
  static Block or_sink(OperationContext& op, std::size_t bytes, gpu::Context* context);

  explicit operator bool() const { return start_ != 0; }
  bool on_gpu() const { return on_gpu_; }
  // For one of the pinned pool: pins it if that is still to do, and says whether that worked.
  bool is_pinned() const;
  Address start() const { return start_; }
  // As a buffer, whose offset 0 lies `at` bytes in. It pins the memory if that is still to do.
  layout::Buffer view(layout::Layout layout, std::int64_t at = 0);
  layout::Buffer view(std::size_t bytes);

 private:
  Block(Lease lease, gpu::Context* context);
  gpu::Memory touch();

  Address start_ = 0;
  gpu::Context* context_ = nullptr;
  Lease lease_;
  std::unique_ptr<std::byte[]> heap_;
  Mapping mapping_;
  bool on_gpu_ = false, drains_ = false, touched_ = false, reusable_ = false;
};

// Woken when a `draining` block comes back.
WaitList& room();

}  // namespace ferry::staging
