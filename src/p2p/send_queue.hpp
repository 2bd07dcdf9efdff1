// Lets a non-blocking send return before its download has finished, and a burst of them share one. Those to
// one rank of a communicator leave in the order they came, as MPI must match them.
#pragma once
#include "p2p/send.hpp"

namespace ferry::p2p {

void queue_send(Send& send);
// If so, a send must not go straight to the host MPI, or it would overtake.
bool is_send_queued_for(const Envelope& to);

// These need no lock.
inline constinit std::atomic<int> send_queue_count{0};
inline bool any_send_queued() { return send_queue_count.load(std::memory_order_acquire) > 0; }
inline bool any_send_queued_on(MPI_Comm comm) {
  return any_send_queued() && comm != MPI_COMM_NULL && Communicator::of(comm).send_queues > 0;
}
// Like `test_request`. A host MPI that may not be polled is asked only once it has the process's own sends.
inline int test_receive(MPI_Request* request, int* done, MPI_Status* status) {
  return may_poll_host_mpi() || !any_send_queued() ? test_request(request, done, status) : MPI_SUCCESS;
}
// For the calls that wait for buffered sends, which must find them.
void finish_queued_sends();

// For a send that has passed the queue by. It keeps a burst of them from backing up in the host MPI.
void note_send_started();
// For a message that may take a ticket. It lets a burst of them overlap with its own transfers.
void note_transfer_started(std::size_t bytes);

}  // namespace ferry::p2p
