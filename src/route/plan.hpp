// The choice of a route. The receiver makes it, since only it knows both ends.
#pragma once
#include <string>

#include "route/peers.hpp"
#include "route/ticket.hpp"
#include "support/counters.hpp"

namespace ferry::route {

enum class Method : std::uint8_t {
  local,            // one copy within the process
  sender_copies,    // into the receiver's buffer, mapped
  receiver_copies,  // from the sender's buffer, mapped
  through_device,   // in chunks, through the sender's device pool
  through_shared,   // in chunks, through the sender's pinned pool
  through_mpi,      // in chunks, sent by the host MPI
  pipeline,         // the same, between nodes
  native,           // the same, from and to GPU memory
};

Route route_of(Method method);
Method method_between_nodes(const Job& job);

struct Situation {
  const Ticket& ticket;
  End target;
  std::size_t bytes;
  int receiver;
  Peer& peer;
  bool ipc_failed;  // for this message
};

struct Plan {
  Method method;
  const char* first_refusal;  // null if no faster route would have suited
};

// Takes the first route on a node that can serve. If `reasons` is given, it is told why.
Plan plan(const Situation& situation, std::string* reasons);

}  // namespace ferry::route
