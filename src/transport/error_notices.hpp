// A rank whose GPU has failed must still join the host MPI's collective, or mark its partitions ready, or the
// others would wait for ever. First it sends them its error notice, so that they do not take what it sends
// for data. On a communicator without an id, the notice is an error ticket there, with the largest tag.
#pragma once
#include "runtime/communicator.hpp"
#include "runtime/operation_context.hpp"
#include "transport/ticket.hpp"

namespace ferry::transport {

// What a notice is about.
struct NoticeSubject {
  MPI_Comm comm;
  CallId id;
  Topic partitions = 0;  // names a partitioned message, whose starts `id` then counts
};

// With the channel. `take_ticket` is called with the lock, and takes one such ticket that has come.
void listen_for_error_notices(std::optional<Ticket> (*take_ticket)(MPI_Comm));

// To one peer, or to all. It ends once they have the notice, though none need be inside Ferry.
Task<> send_error_notices(OperationContext& op, NoticeSubject subject, std::optional<int> peer = {});

// Call it once the host MPI's part has ended. It throws if a notice has come for that, or for an earlier call
// that never looked. With none it takes no lock, and costs a few loads, or without an id a probe.
void check_error_notices(const NoticeSubject& subject);

// A non-blocking collective that has the host MPI's own request cannot look. So from then on each wait and
// test ends with `report_unchecked_calls`, which makes a late failure of its notice.
inline constinit std::atomic<bool> any_unchecked_call{false};
inline void leave_unchecked(Communicator& communicator, const CallId& id) {
  communicator.last_unchecked_call.store(id.number, std::memory_order_relaxed);
  any_unchecked_call.store(true, std::memory_order_relaxed);
}
void report_unchecked_calls();

}  // namespace ferry::transport
