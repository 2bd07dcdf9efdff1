#pragma once
#include <atomic>
#include <memory>
#include <vector>

#include "gpu/fused_lane.hpp"
#include "support/range_allocator.hpp"

namespace ferry::gpu {

// A context's fused copies, from the round in which they collect until they end.
class FusedQueue : Immovable {
 public:
  explicit FusedQueue(Context& context) : context_(context) {}

  // Gives up the lock, and waits for every running kernel. Until then it accepts nothing.
  bool prepare() noexcept;  // false if it is worth another try

  // Whether that has worked in any context. It needs no lock.
  static inline constinit std::atomic<bool> any_prepared{false};

  // Queueing a launch behind the program's work is quicker than asking whether that has ended. None goes on
  // the default stream itself, where one that found no room would hold up the copies that replace it.
  enum class Order : std::uint8_t { none, behind_mark };
  bool accepts(Order order);
  // Only if it accepts. One that waits needs a BlockedInMpi.
  void add(FusedCopy& copy, Order order, std::uint64_t mark = 0);

  // For the functions below, and FusedCopy.
  void remove(FusedCopy& copy);
  void launch() noexcept;
  // Returns whether anything is still in flight.
  bool poll() noexcept;
  void stop_waiting();

 private:
  struct Batch {
    std::vector<FusedCopy*> copies;
    Backoff backoff;
  };

  Batch& batch_for(Order order) { return batches_[static_cast<std::size_t>(order)]; }
  bool is_held_up() const;
  void launch(Batch& batch, FusedLane& lane, bool may_wait) noexcept;
  bool is_concurrent() const;

  Context& context_;
  bool listed_ = false;
  std::vector<std::unique_ptr<FusedLane>> lanes_;  // none if they could not be made
  Mapping words_;
  Lease admissions_;
  std::vector<StreamHandle*> streams_;
  std::array<Batch, 2> batches_;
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
