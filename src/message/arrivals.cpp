#include "message/arrivals.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "route/channel.hpp"

namespace ferry::message {

std::optional<route::Ticket> as_ticket(const route::Job& job, const TicketSized& bytes) {
  if (!job.takes_tickets() || std::memcmp(bytes.data(), job.secret().data(), sizeof(route::Secret)) != 0)
    return std::nullopt;
  const auto ticket = std::bit_cast<route::Ticket>(bytes);
  if (!job.exchanges_tickets_with(ticket.sender)) return std::nullopt;
  return ticket;
}

std::list<Arrival>::iterator Arrivals::find(const Envelope& from) {
  return std::ranges::find_if(queue_, [&](const Arrival& arrival) {
    return arrival.comm.handle() == from.comm &&
           (from.rank == MPI_ANY_SOURCE || from.rank == arrival.status.MPI_SOURCE) &&
           (from.tag == MPI_ANY_TAG || from.tag == arrival.status.MPI_TAG);
  });
}

bool Arrivals::may_be_ticket(MPI_Comm comm, const MPI_Status& status) const {
  return received_bytes(status) == route::ticket_bytes &&
         job_.exchanges_tickets_with(Communicator::of(comm).job_rank(status.MPI_SOURCE));
}

std::optional<Arrival> Arrivals::take_from_mpi(const Envelope& from) {
  Arrival arrival{Hold(Communicator::of(from.comm)), empty_status()};
  int found = 0;
  pass_on(PMPI_Improbe(from.rank, from.tag, from.comm, &found, &arrival.message, &arrival.status));
  if (found == 0) return std::nullopt;
  if (may_be_ticket(from.comm, arrival.status)) {
    pass_on(
        PMPI_Mrecv(arrival.bytes.data(), route::ticket_bytes, MPI_BYTE, &arrival.message, MPI_STATUS_IGNORE));
    if (const auto ticket = as_ticket(job_, arrival.bytes)) set_received_bytes(arrival.status, ticket->bytes);
  }
  return arrival;
}

std::optional<MPI_Status> Arrivals::probe(const Envelope& from) {
  if (const auto queued = find(from); queued != queue_.end()) return queued->status;
  MPI_Status status = empty_status();
  int found = 0;
  pass_on(PMPI_Iprobe(from.rank, from.tag, from.comm, &found, &status));
  if (found == 0) return std::nullopt;
  if (!may_be_ticket(from.comm, status)) return status;
  while (auto arrival = take_from_mpi({status.MPI_SOURCE, MPI_ANY_TAG, from.comm})) {
    queue_.push_back(std::move(*arrival));
    if (queue_.back().status.MPI_TAG == status.MPI_TAG) return queue_.back().status;
  }
  return std::nullopt;
}

std::optional<Arrival> Arrivals::take(const Envelope& from) {
  const auto queued = find(from);
  if (queued == queue_.end()) return std::nullopt;
  Arrival arrival = std::move(*queued);
  queue_.erase(queued);
  return arrival;
}

// A real handle for a message that has been received already: that of an empty one to self.
MPI_Message Arrivals::stand_in() {
  constexpr int tag = route::Channel::stand_in_tag;
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Message message = MPI_MESSAGE_NULL;
  check_mpi(PMPI_Isend(nullptr, 0, MPI_BYTE, job_.rank(), tag, job_.control(), &send));
  check_mpi(PMPI_Mprobe(job_.rank(), tag, job_.control(), &message, MPI_STATUS_IGNORE));
  stand_in_sends_.emplace(message, send);
  return message;
}

std::optional<MPI_Status> Arrivals::match(const Envelope& from, MPI_Message* message) {
  auto arrival = take(from);
  if (!arrival) arrival = take_from_mpi(from);
  if (!arrival) return std::nullopt;
  const MPI_Status status = arrival->status;
  *message = arrival->message != MPI_MESSAGE_NULL ? arrival->message : stand_in();
  if (*message != MPI_MESSAGE_NO_PROC) matched_.insert_or_assign(*message, std::move(*arrival));
  return status;
}

MPI_Comm Arrivals::comm_of(MPI_Message message) const {
  const auto found = matched_.find(message);
  return found == matched_.end() ? MPI_COMM_NULL : found->second.comm.handle();
}

std::optional<Arrival> Arrivals::take_matched(MPI_Message* message) {
  auto node = matched_.extract(*message);
  if (node.empty()) return std::nullopt;
  if (auto send = stand_in_sends_.extract(*message)) {
    check_mpi(PMPI_Mrecv(nullptr, 0, MPI_BYTE, message, MPI_STATUS_IGNORE));
    check_mpi(PMPI_Wait(&send.mapped(), MPI_STATUS_IGNORE));
  }
  *message = MPI_MESSAGE_NULL;
  return std::move(node.mapped());
}

}  // namespace ferry::message
