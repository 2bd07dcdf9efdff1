#pragma once
#include "layout/fused.hpp"
#include "runtime/operation_context.hpp"

namespace ferry::staging {

// One copy between a user's buffer and a packed one of Ferry's, with the manners of
// `OperationContext::start_copy`. Where ranks are concurrent a short one is fused with the round's others. If
// that leaves it undone, it is made again in the ordinary way.
class ShortCopy : Immovable {
 public:
  // Whether one of all this buffer would be fused just now.
  static bool would_fuse(const layout::Buffer& user);

  // For an upload whose data has yet to come, while the thread blocks: it is launched now, and `start` only
  // lets it go.
  void anticipate(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged);
  // Whether that will then ask the streams, which is better done while the data is on its way.
  bool needs_streams() const { return fused_.is_gated() && !ordered_; }
  // The data will not come.
  void cancel() { fused_.stop(); }

  // Returns false if it must wait for a stream. The buffers must outlive it.
  bool start(OperationContext& op, const layout::Buffer& user, const layout::Buffer& staged,
             std::size_t bytes, bool uploads);
  // Also true if it was never started.
  bool has_ended(OperationContext& op);

 private:
  enum class Way : std::uint8_t { none, fused, gated, retry, ordinary };

  bool start_fused(OperationContext& op);
  bool start_ordinary(OperationContext& op);

  gpu::FusedCopy fused_;
  gpu::Completion ordinary_;
  const layout::Buffer* user_ = nullptr;
  const layout::Buffer* staged_ = nullptr;
  std::size_t bytes_ = 0;
  Way way_ = Way::none;
  bool uploads_ = false, ordered_ = false;
};

}  // namespace ferry::staging
