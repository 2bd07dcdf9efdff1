// Launches are what an enqueued call costs, so copies collect until a call that has completed one returns.
//
// A put may wait here while its ticket is on the way. No ranks can wait for each other because of that, since
// a rank launches all its puts before any get, and launches them anyway once no more copies come.
#pragma once
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// A copy whose user's end is that buffer, if a kernel can follow its layout. May give up the lock.
std::optional<gpu::SlotCopy> slot_copy_for(const layout::Buffer& user, gpu::Context& context);

void queue_copy(const gpu::UserStream& stream, gpu::SlotCopy copy, const layout::Buffer& user, SlotEndPtr end,
                std::size_t bytes);
// Drops it, if it has yet to be launched. Its stream may soon be gone.
void cancel_queued_put(PartyView writer);
// The ends are the job's members.
void queue_reduction(const gpu::UserStream& stream, const gpu::ReduceJob& job,
                     std::vector<SlotEndPtr> operands);

// The program may count on what is queued once this thread's MPI call returns.
[[gnu::tls_model("initial-exec")]] inline thread_local constinit bool launch_is_due = false;
// With the lock or without. Its failures are late ones.
void launch_queued_copies() noexcept;
// The service that launches what has waited too long, and gives memory back.
void serve_launch_queue();

}  // namespace ferry::transport
