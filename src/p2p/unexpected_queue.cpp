#include "p2p/unexpected_queue.hpp"

#include "transport/channel.hpp"

namespace ferry::p2p {
namespace {

bool may_be_ticket(MPI_Comm comm, const MPI_Status& status, bool seeks_notice) {
  return received_bytes(status) == transport::ticket_bytes &&
         ((seeks_notice && status.MPI_TAG == engine().job.largest_tag()) ||
          engine().job.exchanges_tickets_with(Communicator::of(comm).job_rank(status.MPI_SOURCE)));
}

// Whether its status is known.
bool is_known(UnexpectedMessage& message) {
  if (message.request == MPI_REQUEST_NULL) return true;
  int done = 0;
  pass_on(test_request(&message.request, &done, MPI_STATUS_IGNORE));
  if (done == 0) return false;
  if (const auto ticket = transport::read_ticket(message.bytes->data())) {
    set_received_bytes(message.status, ticket->bytes);
    transport::tell_of_probe(*ticket, false);
  }
  return true;
}

}  // namespace

std::list<UnexpectedMessage>::iterator UnexpectedQueue::find(const Envelope& from) {
  return std::ranges::find_if(queue_, [&](const UnexpectedMessage& message) {
    return message.comm.handle() == from.comm &&
           (from.rank == MPI_ANY_SOURCE || from.rank == message.status.MPI_SOURCE) &&
           (from.tag == MPI_ANY_TAG || from.tag == message.status.MPI_TAG);
  });
}

bool UnexpectedQueue::take_from_mpi(const Envelope& from, bool seeks_notice) {
  Communicator& communicator = Communicator::of(from.comm);
  UnexpectedMessage message{CommunicatorRef(communicator), empty_status()};
  int found = 0;
  pass_on(PMPI_Improbe(from.rank, from.tag, from.comm, &found, &message.handle, &message.status));
  if (found == 0) return false;
  if (may_be_ticket(from.comm, message.status, seeks_notice)) {
    message.bytes = std::make_unique<TicketSized>();
    pass_on(PMPI_Imrecv(message.bytes.get(), transport::ticket_bytes, MPI_BYTE, &message.handle,
                        &message.request));
  }
  queue_.push_back(std::move(message));
  ++communicator.unexpected;
  empty_ = false;
  is_known(queue_.back());
  return true;
}

std::optional<MPI_Status> UnexpectedQueue::probe(const Envelope& from, bool seeks_notice) {
  auto queued = find(from);
  if (queued == queue_.end()) {
    MPI_Status status = empty_status();
    int found = 0;
    pass_on(PMPI_Iprobe(from.rank, from.tag, from.comm, &found, &status));
    if (found == 0) return std::nullopt;
    if (!may_be_ticket(from.comm, status, seeks_notice)) return status;
    while (take_from_mpi({status.MPI_SOURCE, MPI_ANY_TAG, from.comm}, seeks_notice) &&
           queue_.back().status.MPI_TAG != status.MPI_TAG) {
    }
    queued = find(from);
  }
  return queued != queue_.end() && is_known(*queued) ? std::optional(queued->status) : std::nullopt;
}

std::optional<UnexpectedMessage> UnexpectedQueue::take(const Envelope& from) {
  const auto queued = find(from);
  if (queued == queue_.end()) return std::nullopt;
  UnexpectedMessage message = std::move(*queued);
  queue_.erase(queued);
  --Communicator::of(from.comm).unexpected;
  empty_ = queue_.empty();
  return message;
}

std::optional<transport::Ticket> take_notice_ticket(MPI_Comm comm) {
  return unexpected_queue().take_notice(comm);
}

// The program's own messages with that tag stay in their order.
std::optional<transport::Ticket> UnexpectedQueue::take_notice(MPI_Comm comm) {
  const MatchingScope matching(comm);
  const Envelope from{MPI_ANY_SOURCE, engine().job.largest_tag(), comm};
  if (!probe(from, true)) return std::nullopt;
  const auto queued = find(from);
  if (queued == queue_.end() || !queued->bytes) return std::nullopt;
  const auto ticket = transport::read_ticket(queued->bytes->data());
  return ticket && ticket->is_notice != 0 && take(from) ? ticket : std::nullopt;
}

// A message that has been received already gets the real handle of an empty one to self.
std::optional<MPI_Status> UnexpectedQueue::match(const Envelope& from, MPI_Message* handle) {
  if (from.rank == MPI_PROC_NULL) {
    *handle = MPI_MESSAGE_NO_PROC;
    return probe(from);
  }
  const auto status = probe(from);
  if (!status ||
      (find(from) == queue_.end() && !take_from_mpi({status->MPI_SOURCE, status->MPI_TAG, from.comm})))
    return std::nullopt;
  UnexpectedMessage message = take(from).value();
  *handle = message.handle;
  if (message.bytes) {
    const Job& job = engine().job;
    check_mpi(PMPI_Isend(nullptr, 0, MPI_BYTE, job.rank(), transport::private_tag, job.control(),
                         &message.empty_send));
    check_mpi(PMPI_Mprobe(job.rank(), transport::private_tag, job.control(), handle, MPI_STATUS_IGNORE));
  }
  return matched_.insert_or_assign(*handle, std::move(message)).first->second.status;
}

MPI_Comm UnexpectedQueue::comm_of(MPI_Message handle) const {
  const auto found = matched_.find(handle);
  return found == matched_.end() ? MPI_COMM_NULL : found->second.comm.handle();
}

UnexpectedMessage UnexpectedQueue::take_matched(MPI_Message* handle) {
  auto node = matched_.extract(*handle);
  MPI_Message taken = std::exchange(*handle, MPI_MESSAGE_NULL);
  if (node.empty()) return {CommunicatorRef(), empty_status(), taken};
  if (node.mapped().bytes)
    check_mpi(unlocked([&] { return PMPI_Mrecv(nullptr, 0, MPI_BYTE, &taken, MPI_STATUS_IGNORE); }));
  check_mpi(PMPI_Wait(&node.mapped().empty_send, MPI_STATUS_IGNORE));
  return std::move(node.mapped());
}

}  // namespace ferry::p2p
