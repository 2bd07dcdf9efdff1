// Launches and waits are what a short copy costs. So where a kernel takes no turn from another process, all
// those of a round share one launch, and a copy may be launched before its data has come.
#pragma once
#include <optional>

#include "gpu/kernels/fused_job.hpp"
#include "support/immovable.hpp"

namespace ferry::gpu {

class FusedLane;
class FusedQueue;

// One such copy. It may end undone, with some of its bytes copied or none: if its wait runs out or is
// stopped, if the GPU has no room for the kernel, or if anything fails. Its owner then takes another way.
class FusedCopy : Immovable {
 public:
  enum class State : std::uint8_t { unused, queued, running, done, undone };

  // Waits until the GPU has let go of its memory.
  ~FusedCopy() {
    if (in_flight()) abandon();
  }

  // It changes only in `poll_fused_copies`, `launch_fused_copies` and the calls below.
  State state() const { return state_; }
  bool in_flight() const { return state_ == State::queued || state_ == State::running; }
  // One that is queued is then undone, and one that runs stops waiting.
  void stop();

  // Set these, then give it to a FusedQueue.
  FusedJob job{};
  std::optional<Cursor> cursor;

 private:
  friend class FusedLane;
  friend class FusedQueue;

  bool waits() const { return job.waits(); }
  unsigned blocks() const { return (job.bytes - 1) / segment_bytes_of(job.kind, job.bytes) + 1; }
  void abandon() noexcept;

  State state_ = State::unused;
  FusedQueue* queue_ = nullptr;
  std::uint64_t mark_ = 0;  // of the default stream, which it must follow
  // While it runs.
  FusedLane* lane_ = nullptr;
  unsigned index_ = 0, next_block_ = 0, end_block_ = 0;
  bool whole_ = true;
};

}  // namespace ferry::gpu
