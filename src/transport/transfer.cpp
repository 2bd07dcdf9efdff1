#include "transport/transfer.hpp"

#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

int matched_transfers = 0;
auto* const only_probed = new std::set<Topic>;

Topic topic_to(bool sender, const Ticket& ticket) { return ticket.topic ^ (sender ? 0 : 1); }

// The sender asks its streams while the ticket is on the way.
Task<> send_on_node(Transfer& transfer) {
  if (transfer.head_start) {
    co_await once([&] { return transfer.head_start.poll(); });
    transfer.head_start.result();
  }
  transfer.dependency.look_ahead();
  do {
    Reader answer = co_await transfer.receive();
    const auto acceptance = answer.get<Acceptance>();
    mark_matched(transfer);
    if (acceptance.bytes > transfer.buffer.bytes()) protocol_error();
    transfer.entry.route = acceptance.route;
    transfer.entry.bytes = acceptance.bytes;
    transfer.variant = acceptance.variant;
    transfer.refusal = Refusal::none;
    if (transfer.entry.bytes == 0) co_return;
    transfer.unread = answer;
    co_await transfer.streams();
    co_await protocol_of(transfer.entry.route).send(transfer);
  } while (transfer.refusal != Refusal::none && !transfer.failed());
}

// It knows the route, and needs no answer but to learn that the ticket has been matched.
Task<> send_between_nodes(Transfer& transfer) {
  const bool is_answered = transfer.ticket.chunk_tag == 0;
  Transfer::Answer answer = transfer.receive();
  if (is_answered) {
    WaitList::Place place(transfer.awaiting_match);
    co_await once([&] {
      if (answer.await_ready()) mark_matched(transfer);
      return transfer.matched || Obligation::is_due() || place.wait();
    });
  }
  co_await transfer.streams();
  co_await protocol_of(transfer.entry.route).send(transfer);
  transfer.obligation.reset();
  if (is_answered) co_await answer;
}

// The receiver accepts only once it is ready, so that no chunk ever waits for an application's kernel. The
// send has done its part, so it does not hear of a failure before that.
Task<> run_receiver(Transfer& transfer, bool on_node) {
  End target;
  if (transfer.ticket.mailbox == 0) co_await transfer.streams();
  transfer.attempt([&] { target = end_of(transfer.buffer); });
  const bool declines = on_node && (transfer.entry.bytes == 0 || transfer.failed());
  if (declines || (!on_node && transfer.ticket.chunk_tag == 0)) {
    const std::array<std::byte, sizeof(Refusal) + sizeof(Acceptance)> nothing_taken{};
    send(nullptr, transfer.peer, topic_to(true, transfer.ticket), nothing_taken);
  }
  if (declines) co_return;
  do {
    if (transfer.refusal == Refusal::lasting) peer_of(transfer.peer).ipc_refusal.begin();
    select_route(transfer, target);
    transfer.refusal = Refusal::none;
    if (on_node) transfer.unsent = {transfer.entry.bytes, transfer.entry.route, transfer.variant};
    const Protocol& protocol = protocol_of(transfer.entry.route);
    if (!protocol.follows_streams) co_await transfer.streams();
    co_await protocol.receive(transfer);
  } while (transfer.refusal != Refusal::none && !transfer.failed());
}

// A route takes every step even after a failure. If it cannot, it throws, and an empty message stops the
// other end.
Task<> run_transfer(std::shared_ptr<Transfer> own) {
  Transfer& transfer = *own;
  transfer.inbox.emplace(topic_to(transfer.sending, transfer.ticket));
  const bool on_node = engine().job.is_local(transfer.peer);
  if (!on_node) co_await mpi_thread();
  Task<> work = transfer.sending ? (on_node ? send_on_node : send_between_nodes)(transfer)
                                 : run_receiver(transfer, on_node);
  bool over = false;
  co_await once([&] { return (over = work.poll()) || transfer.inbox->has_empty_message(transfer); });
  try {
    if (over) work.result();
  } catch (...) {
    transfer.fail(std::current_exception());
    send(&transfer, transfer.peer, topic_to(!transfer.sending, transfer.ticket));
  }
  work = Task<>();
  transfer.head_start = {};
  transfer.obligation.reset();
  transfer.inbox.reset();
  transfer.mark_complete();
  transfer.over = true;
  --(transfer.matched ? matched_transfers : unanswered_tickets);
}

template <class... Arguments>
std::shared_ptr<Transfer> make_transfer(gpu::StreamDependency&& dependency, Arguments&&... arguments) {
  auto transfer =
      std::allocate_shared<Transfer>(RecyclingAllocator<Transfer>(), std::forward<Arguments>(arguments)...);
  transfer->dependency = std::move(dependency);
  return transfer;
}

}  // namespace

Transfer::Transfer(bool sends, int other, const Ticket& about, layout::Buffer own)
    : sending(sends), peer(other), ticket(about), buffer(std::move(own)) {}

void Transfer::post(std::optional<std::span<const std::byte>> body) {
  std::array<std::byte, 2 * sizeof(Refusal) + sizeof(Acceptance)> head{};
  std::size_t used = unsent ? sizeof(Refusal) + sizeof(Acceptance) : 0;
  if (unsent) std::memcpy(&head[sizeof(Refusal)], &*unsent, sizeof(Acceptance));
  if (body) head[used++] = static_cast<std::byte>(refusal);
  unsent.reset();
  send_in_parts(this, peer, topic_to(!sending, ticket), std::span(head).first(used),
                body.value_or(std::span<const std::byte>()), matched_transfers > 1);
}

Transfer::Answer Transfer::receive() {
  send_acceptance();
  return {inbox->receive(*this, peer), *this};
}

Reader Transfer::Answer::await_resume() {
  Reader body = std::exchange(transfer.unread, {});
  if (body.left() == 0) {
    transfer.last_heard_ = Arrival::await_resume();
    body = transfer.last_heard_.body();
  }
  transfer.refusal = std::max(transfer.refusal, body.get<Refusal>());
  return body;
}

Task<> Transfer::copy_chunk(std::size_t position, const layout::Buffer& staged) {
  if (!works() || position >= entry.bytes || staged.bytes() == 0) return {};
  const layout::Place user{buffer, position};
  const layout::Place chunk{staged};
  return copy(sending ? user : chunk, sending ? chunk : user,
              std::min(staged.bytes(), entry.bytes - position));
}

void Transfer::mark_complete() {
  if (!complete) engine().job.node().note_stream_wait_of(peer);
  if (!std::exchange(complete, true) && !failed() && entry.bytes > 0 && reported)
    (sending ? counters.sent : counters.received)[entry.route].add();
}

std::shared_ptr<Transfer> offer(int peer, layout::Buffer buffer, gpu::StreamDependency dependency,
                                std::optional<UserSend> user) {
  static std::uint64_t offers = 0;
  const Job& job = engine().job;
  const End source = end_of(buffer);
  const Ticket ticket{job.secret(),
                      subtopic(subtopic(topics::transfers, narrow<std::uint64_t>(job.rank())), ++offers),
                      buffer.bytes(),
                      source,
                      job.is_local(peer) ? gpu::PinnedPool::instance().key() : SharedFile::Key{},
                      job.rank()};
  auto transfer = make_transfer(std::move(dependency), true, peer, ticket, std::move(buffer));
  transfer->outlasts_buffer = user && (source.on_gpu != 0 || !job.all_have(Threading::multiple));
  if (!job.is_local(peer)) transfer->obligation.emplace();
  transfer->ticket.tag = user ? user->tag : 0;
  transfer->ticket.synchronous = user && user->synchronous ? 1 : 0;
  // The first download hides the ticket.
  const bool starts = start_unanswered(*transfer);
  transfer->ticket.checksum = transfer->ticket.digest();
  ++unanswered_tickets;
  (starts ? spawn_now : spawn)(run_transfer(transfer));
  return transfer;
}

std::shared_ptr<Transfer> claim(const Ticket& ticket, layout::Buffer buffer,
                                gpu::StreamDependency dependency) {
  auto transfer = make_transfer(std::move(dependency), false, ticket.sender, ticket, std::move(buffer));
  transfer->entry.bytes = std::min<std::size_t>(ticket.bytes, transfer->buffer.bytes());
  mark_matched(*transfer);
  spawn(run_transfer(transfer));
  return transfer;
}

void mark_matched(Transfer& transfer) {
  if (transfer.over || std::exchange(transfer.matched, true)) return;
  ++matched_transfers;
  if (transfer.sending) --unanswered_tickets;
  transfer.awaiting_match.wake();
}

void tell_of_probe(const Ticket& ticket, bool received) {
  if (ticket.synchronous == 0 || engine().job.is_local(ticket.sender)) return;
  const std::array<Topic, 2> news{ticket.topic, received ? 1U : 0U};
  send(nullptr, ticket.sender, topics::probed_ticket, bytes_of(news));
  submit_pending();
}

bool is_only_probed(const Transfer& transfer) { return only_probed->contains(transfer.ticket.topic); }

void listen_for_probes() {
  subscribe(topics::probed_ticket, [](ControlMessage& message) {
    const auto [topic, received] = message.body().get<std::array<Topic, 2>>();
    only_probed->insert(topic);
    if (received != 0) only_probed->erase(topic);
  });
}

void withdraw(Transfer& transfer) { send(nullptr, engine().job.rank(), topic_to(true, transfer.ticket)); }

bool transfers_moving() { return matched_transfers > 0 || channel().sending(); }

}  // namespace ferry::transport
