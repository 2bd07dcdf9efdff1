#include "transport/transfer.hpp"

#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

// The receiver's answer to a ticket.
struct Acceptance {
  std::uint64_t bytes;  // with none, the transfer is over
  Route route;
  std::uint8_t variant;
  std::array<std::uint8_t, 6> unused{};
};

int matched_transfers = 0;

Topic topic_to(bool sender, const Ticket& ticket) { return ticket.topic ^ (sender ? 0 : 1); }

void mark_matched(Transfer& transfer) {
  if (!std::exchange(transfer.matched, true)) ++matched_transfers;
}

// The sender asks its streams while the ticket is on the way.
Task<> run_sender(Transfer& transfer) {
  const bool started = transfer.ticket.chunk_tag != 0;
  if (!started) transfer.dependency.look_ahead();
  do {
    if (!started) {
      Reader answer = co_await transfer.receive();
      const auto acceptance = answer.get<Acceptance>();
      mark_matched(transfer);
      if (acceptance.bytes > transfer.buffer.bytes()) protocol_error();
      transfer.entry.route = acceptance.route;
      transfer.entry.bytes = acceptance.bytes;
      transfer.variant = acceptance.variant;
    }
    transfer.refusal = Refusal::none;
    if (transfer.entry.bytes == 0) co_return;
    co_await transfer.streams();
    co_await protocol_of(transfer.entry.route).send(transfer);
  } while (transfer.refusal != Refusal::none && !transfer.failed());
}

// The receiver accepts only once it is ready, so that no chunk ever waits for an application's kernel.
Task<> run_receiver(Transfer& transfer) {
  const bool started = transfer.ticket.chunk_tag != 0;
  End target;
  co_await transfer.streams();
  transfer.attempt([&] { target = end_of(transfer.buffer); });
  if (!started && (transfer.entry.bytes == 0 || transfer.failed())) {
    // The send has done its part, so it does not hear of a failure.
    Bytes nothing_taken(sizeof(Refusal) + sizeof(Acceptance));
    send(nullptr, transfer.peer, topic_to(true, transfer.ticket), nothing_taken);
    co_return;
  }
  do {
    if (transfer.refusal == Refusal::lasting) peer_of(transfer.peer).ipc_refused = true;
    select_route(transfer, target);
    transfer.refusal = Refusal::none;
    const Acceptance acceptance{transfer.entry.bytes, transfer.entry.route, transfer.variant};
    if (!started) transfer.send(bytes_of(acceptance));
    co_await protocol_of(transfer.entry.route).receive(transfer);
  } while (transfer.refusal != Refusal::none && !transfer.failed());
}

// A route takes every step even after a failure. If it cannot, it throws, and an empty message stops the
// other end.
Task<> run_transfer(std::shared_ptr<Transfer> own) {
  Transfer& transfer = *own;
  transfer.inbox.emplace(topic_to(transfer.sending, transfer.ticket));
  Task<> work = transfer.sending ? run_sender(transfer) : run_receiver(transfer);
  bool over = false;
  co_await once([&] { return (over = work.poll()) || transfer.inbox->has_empty_message(transfer); });
  try {
    if (over) work.result();
  } catch (...) {
    transfer.fail(std::current_exception());
    send(&transfer, transfer.peer, topic_to(!transfer.sending, transfer.ticket));
  }
  work = Task<>();
  transfer.inbox.reset();
  transfer.mark_complete();
  if (transfer.matched) --matched_transfers;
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

void Transfer::send(std::span<const std::byte> body) {
  static auto* const message = new Bytes;
  message->assign(1, static_cast<std::byte>(refusal));
  Writer(*message).put_all(body);
  transport::send(this, peer, topic_to(!sending, ticket), *message, matched_transfers > 1);
}

Reader Transfer::Answer::await_resume() {
  transfer.last_heard_ = Arrival::await_resume();
  Reader body = transfer.last_heard_.body();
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
  if (!std::exchange(complete, true) && !failed() && entry.bytes > 0 && reported)
    (sending ? counters.sent : counters.received)[entry.route].add();
}

std::shared_ptr<Transfer> offer(int peer, layout::Buffer buffer, gpu::StreamDependency dependency) {
  static std::uint64_t offers = 0;
  const Job& job = engine().job;
  const End source = end_of(buffer);
  const Ticket ticket{job.secret(),
                      subtopic(subtopic(topics::transfers, narrow<std::uint64_t>(job.rank())), ++offers),
                      buffer.bytes(),
                      source,
                      source.gpu != 0 ? gpu::PinnedPool::instance().key() : SharedFile::Key{},
                      job.rank()};
  auto transfer = make_transfer(std::move(dependency), true, peer, ticket, std::move(buffer));
  // The first download hides the ticket.
  (start_unanswered(*transfer) ? spawn_now : spawn)(run_transfer(transfer));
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

void withdraw(Transfer& transfer) { send(nullptr, engine().job.rank(), topic_to(true, transfer.ticket)); }

bool transfers_moving() { return matched_transfers > 0 || channel().sending(); }

}  // namespace ferry::transport
