// Lets a non-blocking send return before its download has finished, and a burst of them share one. Those to
// one rank of a communicator leave in the order they came, as MPI must match them.
#pragma once
#include "p2p/send.hpp"

namespace ferry::p2p {

void queue_send(Send& send);
// Call before giving the host MPI a send, so that it overtakes none.
void wait_for_queued_sends(const Envelope& to);
bool any_send_queued();

// For a message that may take a ticket. It lets a burst of them overlap with its own transfers.
void note_transfer_started(std::size_t bytes);

}  // namespace ferry::p2p
