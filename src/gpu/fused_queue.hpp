#pragma once
#include <deque>

#include "gpu/fused_lane.hpp"
#include "support/range_allocator.hpp"

namespace ferry::gpu {

// A context's fused copies, from the round in which they collect until they end.
class FusedQueue : Immovable {
 public:
  explicit FusedQueue(Context& context) : context_(context) {}

  // Whether the ranks on this GPU are concurrent, and `prepare` has yet to be called.
  bool needs_preparing() const;
  // Gives up the lock, and waits for every running kernel.
  void prepare() noexcept;

  // A copy runs on one of Ferry's streams, or if it is `ordered`, on the default stream itself.
  bool accepts(bool ordered);
  // Only if it accepts. One that waits needs a BlockedInMpi.
  void add(FusedCopy& copy, bool ordered);
  bool has_ordered_copies() const { return !ordered_.empty(); }

  // For the functions below, and FusedCopy.
  void remove(FusedCopy& copy);
  void launch() noexcept;
  // Returns whether anything is still in flight.
  bool poll() noexcept;
  void stop_waiting();

 private:
  using Copies = std::vector<FusedCopy*>;

  bool is_concurrent() const;

  Context& context_;
  bool prepared_ = false, listed_ = false;
  std::deque<FusedLane> lanes_;  // the first is the default stream; none if they could not be made
  Mapping words_;
  Lease admissions_;
  Copies ordered_, unordered_;
};

inline auto* const busy_fused_queues = new std::vector<FusedQueue*>;

inline void poll_fused_copies() noexcept {
  if (!busy_fused_queues->empty())
    std::erase_if(*busy_fused_queues, [](FusedQueue* queue) { return !queue->poll(); });
}

inline void launch_fused_copies() noexcept {
  for (FusedQueue* queue : *busy_fused_queues) queue->launch();
}

// A kernel that waits would hold up the program's next cudaFree or synchronisation. So one may do that only
// while a thread is blocked in an MPI call, and is stopped as the last such call returns.
class BlockedInMpi : Immovable {
 public:
  BlockedInMpi() { ++threads; }
  ~BlockedInMpi() {
    if (--threads > 0) return;
    for (FusedQueue* queue : *busy_fused_queues) queue->stop_waiting();
  }
  static bool any() { return threads > 0; }

 private:
  static inline int threads = 0;
};

}  // namespace ferry::gpu
