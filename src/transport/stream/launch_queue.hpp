// Launches are what an enqueued call costs, so copies collect until a call that has completed one returns.
//
// A put may wait here while its ticket is on the way, but never comes to lie behind work that the program has
// enqueued since, which might be waiting for the receiver. If there can be any, the put goes on a side
// stream. One that has waited too long is launched anyway. And a rank launches all its puts before any get.
#pragma once
#include "compat/threads.hpp"
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// These need the lock, and may give it up.

// A copy whose user's end is that buffer, if a kernel can follow its layout.
std::optional<gpu::SlotCopy> slot_copy_for(const layout::Buffer& user, gpu::Context& context);

void queue_copy(const gpu::UserStream& stream, gpu::SlotCopy copy, const layout::Buffer& user, SlotEndPtr end,
                std::size_t bytes);
// The ends are the job's members.
void queue_reduction(const gpu::UserStream& stream, const gpu::ReduceJob& job,
                     std::vector<SlotEndPtr> operands);
// For a call that has queued puts, and returns before it is complete.
void leave_puts_queued(const gpu::UserStream& stream) noexcept;
// Drops it, if it has yet to be launched. Its stream may soon be gone.
void cancel_queued_put(PartyView writer);

// With the lock or without. Its failures are late ones.
void launch_queued_copies() noexcept;
// The service that launches puts which have waited too long, and gives memory back.
void serve_launch_queue();

// A thread's MPI calls, once it has enqueued one. Those of a burst follow each other too closely for the
// program to have launched anything between them. It needs no lock.
struct CallBurst {
  void enter() {
    if (last_exit == 0) return;
    goes_on = ticks() - std::exchange(last_exit, in_call) < tuning::ticks_between_calls_of_burst;
    number += goes_on ? 0 : 1;
  }
  void leave() {
    if (last_exit == 0 && !is_overdue.load(std::memory_order_relaxed)) return;
    if (launch_is_due || is_overdue.load(std::memory_order_relaxed)) launch_queued_copies();
    if (last_exit != 0) last_exit = ticks();
  }
  void begin() { last_exit = std::max(last_exit, in_call); }
  // The host MPI may poll Ferry from a call that Ferry does not see.
  bool is_in_call() const { return last_exit == in_call; }
  // The program may count on what is queued once this call returns.
  void launch_at_exit() {
    begin();
    launch_is_due = true;
    if (on_helper_thread) is_overdue = true;
  }

  static constexpr Ticks in_call = 1;
  Ticks last_exit = 0;
  std::uint64_t number = 0;
  bool goes_on = false, launch_is_due = false;
  static inline constinit std::atomic<bool> is_overdue{
      false};  // for a freed request; any thread's next call serves
};
[[gnu::tls_model("initial-exec")]] inline thread_local constinit CallBurst call_burst;

}  // namespace ferry::transport
