#pragma once
#include "layout/fused.hpp"
#include "runtime/operation_context.hpp"
#include "staging/ll_buffer.hpp"
#include "staging/pool.hpp"

namespace ferry::staging {

// Whether a copy between all of this buffer and the host would be fused just now.
bool is_worth_fusing(const layout::Buffer& user);

// layout::start_fused, for an operation. After a failure it refuses.
layout::Fusing start_fused(OperationContext& op, gpu::FusedCopy& copy, const layout::Buffer& user,
                           const gpu::FusedJob& job);

// One copy between a user's buffer and a packed one of Ferry's, with the manners of
// `OperationContext::start_copy`. Where ranks are concurrent a short one is fused with the round's others. If
// that leaves it undone, it is made again in the ordinary way.
class ShortCopy : Immovable {
 public:
  // For an upload from contiguous memory, while the thread blocks until its data has come. It is launched
  // now, and `start` only hands it that.
  void anticipate(OperationContext& op, const layout::Buffer& user);
  // The data will not come.
  void cancel();

  // Returns false if it must wait for a stream. The buffers must outlive it.
  bool start(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged,
             std::size_t bytes, bool uploads);
  // Also true if it was never started.
  bool has_ended(OperationContext& op);

 private:
  enum class Way : std::uint8_t { none, fused, anticipated, ordinary };

  bool take_ll_buffer(OperationContext& op, const layout::Buffer& user, std::size_t bytes);
  layout::Fusing fuse(OperationContext& op);
  bool start_ordinary(OperationContext& op);

  Block ll_block_;
  LlBuffer ll_;
  gpu::FusedCopy fused_;
  gpu::Completion ordinary_;
  const layout::Buffer* user_ = nullptr;
  const layout::Buffer* staged_ = nullptr;
  std::size_t bytes_ = 0;
  Way way_ = Way::none;
  bool uploads_ = false;
  bool starting_ = false;  // another thread has given the lock up in `start`
};

}  // namespace ferry::staging
