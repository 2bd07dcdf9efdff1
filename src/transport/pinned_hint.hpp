// A long message from pinned memory takes a ticket in case it goes to a GPU. If it goes to host memory, the
// host MPI alone does better. So receivers tell senders which it has been.
#pragma once

namespace ferry::transport {

// With the channel.
void listen_for_pinned_hints();
// A ticket for host memory has come from that rank, to a receive in host memory.
void note_ticket_for_host(int sender);
// A long message has come from that rank without one, to a receive on a GPU.
void note_data_for_gpu(int sender);

}  // namespace ferry::transport
