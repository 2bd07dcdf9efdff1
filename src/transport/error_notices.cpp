#include "transport/error_notices.hpp"

#include "runtime/late_failures.hpp"
#include "transport/control.hpp"

namespace ferry::transport {
namespace {

struct NoticeHead {
  CallId id;  // a communicator without an id is named by its serial number
  Topic partitions;
};

struct HeardNotice {
  NoticeHead about;
  ErrorNotice notice;
  bool reported = false;
};

auto* const notices_heard = new std::vector<HeardNotice>;
constinit std::atomic<bool> any_notice_heard{false};
constinit std::atomic<std::uint64_t> notices_read{0};
std::optional<Ticket> (*take_notice_ticket)(MPI_Comm) = nullptr;

bool notices_may_have_come() {
  return engine().job.node().own().error_notices != notices_read || channel().packet_has_come() ||
         any_notice_heard;
}

void hear_notices() {
  const std::uint64_t sent = engine().job.node().own().error_notices;
  hear_all();
  notices_read = sent;
}

bool notice_tickets_may_have_come(const Communicator& communicator) {
  if (communicator.place().peers == 1 && !communicator.place().inter) return false;
  int found = 0;
  if (may_poll_host_mpi())
    PMPI_Iprobe(MPI_ANY_SOURCE, engine().job.largest_tag(), communicator.handle(), &found, MPI_STATUS_IGNORE);
  return found != 0 || communicator.unexpected > 0 || any_notice_heard;
}

void hear_notice_tickets(const Communicator& communicator) {
  while (const std::optional<Ticket> ticket = take_notice_ticket(communicator.handle()))
    notices_heard->push_back(
        {{{communicator.serial(), ticket->bytes, ticket->slot}, ticket->source.gpu}, {ticket->sender}});
}

// On a node it is enough that the notice is in the ring. The deadline is for a member elsewhere that makes no
// MPI call, or has yet to read an earlier packet, and so will look for this one.
Task<> send_by_channel(OperationContext& op, NoticeHead head, std::vector<int> ranks) {
  const Job& job = engine().job;
  std::uint64_t last = 0;
  std::vector<int> on_node;
  for (const int rank : ranks) {
    if (job.is_local(rank)) {
      send(&op, on_node.emplace_back(rank), topics::failed_call, bytes_of(head));
    } else {
      last = send_synchronously(op, rank, topics::failed_call, bytes_of(head));
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + tuning::error_notice_patience;
  co_await Until([&] {
    const bool sent = channel().delivered(last) &&
                      std::ranges::none_of(on_node, [&](int rank) { return channel().sending_to(rank); });
    return sent || std::chrono::steady_clock::now() > deadline;
  });
  for (const int rank : on_node) ++job.node().state_of(rank).error_notices;
}

// The subject goes in fields that an error ticket does not need. Nothing tells of their arrival, so they get
// a head start on the data.
Task<> send_as_tickets(OperationContext& op, NoticeSubject subject, std::vector<int> peers) {
  Ticket ticket = error_ticket_for(subject.id.number, Communicator::of(subject.comm).place().rank);
  ticket.is_notice = 1;
  ticket.slot = static_cast<std::uint32_t>(subject.id.start);
  ticket.source.gpu = subject.partitions;
  ticket.checksum = ticket.digest();
  std::vector<MPI_Request> requests(peers.size(), MPI_REQUEST_NULL);
  for (std::size_t i = 0; i < peers.size(); ++i)
    PMPI_Isend(&ticket, ticket_bytes, MPI_BYTE, peers[i], engine().job.largest_tag(), subject.comm,
               &requests[i]);
  for (MPI_Request& request : requests) co_await op.end_of(request);
  const auto deadline = std::chrono::steady_clock::now() + tuning::error_ticket_head_start;
  co_await Until([&] { return std::chrono::steady_clock::now() > deadline; });
}

}  // namespace

void listen_for_error_notices(std::optional<Ticket> (*take_ticket)(MPI_Comm)) {
  take_notice_ticket = take_ticket;
  subscribe(topics::failed_call, [](ControlMessage& message) {
    notices_heard->push_back({message.body().get<NoticeHead>(), Reader(message.bytes).get<ErrorNotice>()});
    any_notice_heard = true;
  });
}

Task<> send_error_notices(OperationContext& op, NoticeSubject subject, std::optional<int> peer) {
  if (subject.id.number == 0) co_return;
  Communicator& communicator = Communicator::of(subject.comm);
  const Communicator::Place& place = communicator.place();
  const bool has_id = subject.id.communicator != 0;
  std::vector<int> audience;
  for (int each = 0; each < place.peers; ++each) {
    if (peer ? each == *peer : place.inter || each != place.rank)
      audience.push_back(has_id ? communicator.job_rank(each) : each);
  }
  Task<> sending = has_id ? send_by_channel(op, {subject.id, subject.partitions}, std::move(audience))
                          : send_as_tickets(op, subject, std::move(audience));
  co_await sending;
}

void check_error_notices(const NoticeSubject& subject) {
  CallId id = subject.id;
  if (id.number == 0) return;
  const Communicator* const without_id = id.communicator == 0 ? &Communicator::of(subject.comm) : nullptr;
  if (without_id != nullptr ? !notice_tickets_may_have_come(*without_id) : !notices_may_have_come()) return;
  const Lock lock;
  without_id != nullptr ? hear_notice_tickets(*without_id) : hear_notices();
  if (without_id != nullptr) id.communicator = without_id->serial();
  OperationContext outcome;
  const std::pair now{id.number, id.start};
  std::erase_if(*notices_heard, [&](HeardNotice& heard) {
    const std::pair when{heard.about.id.number, heard.about.id.start};
    if (heard.about.id.communicator != id.communicator || heard.about.partitions != subject.partitions ||
        when > now)
      return false;
    if (!std::exchange(heard.reported, true) || when == now) outcome.fail(heard.notice);
    return when == now;
  });
  any_notice_heard = !notices_heard->empty();
  outcome.throw_if_failed();
}

void report_unchecked_calls() {
  if (!notices_may_have_come()) return;
  const Lock lock;
  hear_notices();
  for (HeardNotice& heard : *notices_heard) {
    const CallId& id = heard.about.id;
    if (heard.reported || heard.about.partitions != 0 || id.start != 0) continue;
    const Communicator* const communicator = Communicator::with_id(id.communicator);
    if (communicator == nullptr || id.number > communicator->last_unchecked_call) continue;
    OperationContext outcome;
    outcome.fail(heard.notice);
    report_late_failure(id.communicator, outcome.error());
    heard.reported = true;
  }
}

}  // namespace ferry::transport
