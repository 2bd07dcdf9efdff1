#pragma once
#include <list>
#include <optional>
#include <unordered_map>

#include "message/communicator.hpp"
#include "route/ticket.hpp"

namespace ferry::message {

using TicketSized = std::array<std::byte, route::ticket_bytes>;

// The ticket in `bytes`, if they are one.
std::optional<route::Ticket> as_ticket(const route::Job& job, const TicketSized& bytes);

// A message that a probe has taken out of the host MPI's queue.
struct Arrival {
  Hold comm;
  MPI_Status status;                       // as the user should see it
  MPI_Message message = MPI_MESSAGE_NULL;  // null if it has been received into `bytes`
  TicketSized bytes{};
};

// A probe cannot tell a ticket from 96 bytes of data without receiving it. To keep MPI's order it
// first takes that source's earlier messages, which wait here. Every receive looks here first.
class Arrivals {
 public:
  explicit Arrivals(const route::Job& job) : job_(job) {}

  bool empty() const { return queue_.empty(); }
  std::optional<MPI_Status> probe(const Envelope& from);
  // Only from the queue.
  std::optional<Arrival> take(const Envelope& from);

  // The matched probe. Its message is kept until `take_matched`.
  std::optional<MPI_Status> match(const Envelope& from, MPI_Message* message);
  MPI_Comm comm_of(MPI_Message message) const;
  // Empty for a message that Ferry did not match.
  std::optional<Arrival> take_matched(MPI_Message* message);

 private:
  std::list<Arrival>::iterator find(const Envelope& from);
  std::optional<Arrival> take_from_mpi(const Envelope& from);
  bool may_be_ticket(MPI_Comm comm, const MPI_Status& status) const;
  MPI_Message stand_in();

  const route::Job& job_;
  std::list<Arrival> queue_;
  std::unordered_map<MPI_Message, Arrival> matched_;
  std::unordered_map<MPI_Message, MPI_Request> stand_in_sends_;
};

}  // namespace ferry::message
