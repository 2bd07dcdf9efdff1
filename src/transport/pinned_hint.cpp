#include "transport/pinned_hint.hpp"

#include "transport/control.hpp"

namespace ferry::transport {

void listen_for_pinned_hints() {
  subscribe(topics::receives_on_host, [](ControlMessage& message) {
    peer_of(message.peer).receives_on_host = message.body().get<bool>();
  });
}

// Each change of mind takes twice as long, so a rank that receives in both kinds of memory settles.
void note_ticket_for_host(int sender) {
  Peer& peer = peer_of(sender);
  if (peer.gpu_receives_to_retract > 0) return;
  peer.gpu_receives_to_retract = 1U << std::min(peer.retractions, 10U);
  send(nullptr, sender, topics::receives_on_host, bytes_of(true));
}

void note_data_for_gpu(int sender) {
  Peer& peer = peer_of(sender);
  if (peer.gpu_receives_to_retract == 0 || --peer.gpu_receives_to_retract > 0) return;
  ++peer.retractions;
  send(nullptr, sender, topics::receives_on_host, bytes_of(false));
}

}  // namespace ferry::transport
