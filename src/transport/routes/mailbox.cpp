// Between concurrent ranks. Without waiting for an answer, the sender's kernel puts the payload in a slot of
// the receiver's mailbox, and the receiver's kernel waits for it there. So the two launches overlap, each
// shares that of its round, and no buffer of the user's is mapped.
//
// The sender keeps its buffer until the slot is full and accepted, so that it can still go on to the next
// route.
#include "gpu/node_gpu_table.hpp"
#include "gpu/platform.hpp"
#include "runtime/engine.hpp"
#include "staging/short_copy.hpp"
#include "staging/staged_buffer.hpp"
#include "transport/data_wait.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

using gpu::FusedCopy;

// The receiver's word: it has finished with the slot, or it will look again once it hears that the slot is
// full.
enum class SlotNews : std::uint8_t { emptied, awaited };

std::size_t flags_bytes(std::size_t payload) {
  constexpr std::size_t line = 128;
  return round_up(divide_up(payload, gpu::segment_bytes_of(gpu::FusedKind::put, payload)) * gpu::flag_bytes,
                  line);
}

gpu::FusedJob slot_job(gpu::FusedKind kind, const Ticket& ticket, Address slot) {
  return gpu::fused_job(kind, slot + flags_bytes(ticket.bytes), ticket.bytes,
                        ticket.topic ^ engine().job.secret()[1]);
}

bool are_concurrent(std::uint64_t gpu, std::uint64_t other) {
  return gpu::sharing_of(gpu) == gpu::Sharing::concurrent &&
         gpu::sharing_of(other) == gpu::Sharing::concurrent;
}

struct Slot {
  std::shared_ptr<PeersMailbox> mailbox;
  gpu::Imports::Handle mapping;
  Lease space;
};

// A failure is thrown, which ends the receiver's wait. The slot lasts as long as the task.
Task<bool> fill_slot(Transfer& transfer, Slot slot) {
  const gpu::FusedJob job =
      slot_job(gpu::FusedKind::put, transfer.ticket, slot.mapping->translate(slot.space.start()));
  FusedCopy put;
  co_await Until(
      [&] { return staging::start_fused(transfer, put, transfer.buffer, job) != layout::Fusing::must_wait; });
  transfer.throw_if_failed();
  co_await Until([&] { return !put.in_flight(); });
  if (put.state() == FusedCopy::State::done) transfer.dependency.clear();
  co_return put.state() == FusedCopy::State::done;
}

// For later messages. It takes long, and so is not done inside a non-blocking call.
Task<bool> map_mailbox(Transfer& transfer, std::shared_ptr<PeersMailbox> mailbox) {
  if (mailbox->needs_mapping()) mailbox->map(transfer.peer, *layout::sole_context_of(transfer.buffer));
  co_return false;
}

Task<bool> take_slot(Transfer& transfer) {
  const std::shared_ptr<PeersMailbox>& mailbox = peer_of(transfer.peer).its_mailbox;
  gpu::Context* const context = layout::sole_context_of(transfer.buffer);
  const std::size_t bytes = transfer.ticket.bytes;
  if (!mailbox || context == nullptr || !settings().allow_mailbox || bytes == 0 ||
      bytes > settings().mailbox_limit || bytes > mailbox->grant.most_message_bytes ||
      !are_concurrent(context->gpu(), mailbox->grant.gpu))
    return {};
  Slot slot{mailbox, mailbox->mapping_in(*context), {}};
  if (!slot.mapping) return mailbox->needs_mapping() ? map_mailbox(transfer, mailbox) : Task<bool>();
  if (context->fused().accepts(gpu::FusedQueue::Order::none))
    slot.space = mailbox->take(flags_bytes(bytes) + bytes);
  if (!slot.space) return {};
  transfer.ticket.mailbox = static_cast<std::uint16_t>(mailbox->grant.number);
  transfer.ticket.slot = narrow<std::uint32_t>(slot.space.start() - mailbox->grant.start);
  return fill_slot(transfer, std::move(slot));
}

Address slot_of(const Ticket& ticket, const gpu::Context& context) {
  return peer_of(ticket.sender)
      .own_mailbox.find(ticket.mailbox, context, ticket.slot, flags_bytes(ticket.bytes) + ticket.bytes);
}

Selection select_mailbox(const Situation& s) {
  if (!s.on_node || s.ticket.sender == engine().job.rank() || s.context == nullptr ||
      s.ticket.source.on_gpu == 0 || s.refused || !settings().allow_mailbox ||
      settings().kernel_wait.count() == 0 || s.bytes != s.ticket.bytes ||
      s.bytes > std::min(settings().mailbox_limit, most_bytes_for_own_mailboxes()) ||
      !are_concurrent(s.ticket.source.gpu, s.target.gpu))
    return {};
  if (slot_of(s.ticket, *s.context) != 0) return {true, "through a slot on the receiver's GPU"};
  peer_of(s.ticket.sender).own_mailbox.grant(s.ticket.sender, *s.context);
  return {};
}

Task<> send_by_mailbox(Transfer& transfer) {
  if (transfer.head_start.result()) transfer.mark_complete();
  for (;;) {
    Reader news = co_await transfer.receive();
    if (news.get<SlotNews>() == SlotNews::emptied) co_return;
    if (!transfer.head_start.result()) transfer.refusal = Refusal::this_time;
    transfer.send();
  }
}

// Only the copy engines work while the GPU has no room for a kernel, and not within it.
Task<> empty_slot_through_host(Transfer& transfer, Address slot) {
  const std::size_t bytes = transfer.ticket.bytes;
  layout::Buffer full;
  transfer.attempt([&] {
    full = layout::Buffer::locate(slot + flags_bytes(bytes), layout::Layout(bytes));
    full.bind();
  });
  const staging::HostCopy copy = co_await staging::copy_to_host(transfer, full, bytes);
  co_await transfer.copy_chunk(0, copy.buffer);
}

// The host waits until the slot is full.
Task<> empty_slot_later(Transfer& transfer, FusedCopy& get, Address slot) {
  transfer.send(bytes_of(SlotNews::awaited));
  Transfer::Answer answer = transfer.receive();
  const DataWait wait(transfer.peer);
  if (DataWait::is_bounded()) {
    co_await Until([&] {
      if (!answer.await_ready()) wait.check();
      return answer.await_ready();
    });
  }
  co_await answer;
  co_await transfer.streams();
  if (transfer.works())
    staging::start_fused(transfer, get, transfer.buffer,
                         slot_job(gpu::FusedKind::unpack, transfer.ticket, slot));
  co_await Until([&] { return !get.in_flight(); });
  if (transfer.works() && get.state() != FusedCopy::State::done)
    co_await empty_slot_through_host(transfer, slot);
}

Task<> receive_by_mailbox(Transfer& transfer) {
  const Address slot = slot_of(transfer.ticket, *layout::sole_context_of(transfer.buffer));
  FusedCopy get;
  transfer.send_acceptance();
  if (gpu::BlockedInMpi::any())
    staging::start_fused(transfer, get, transfer.buffer,
                         slot_job(gpu::FusedKind::get, transfer.ticket, slot));
  co_await Until([&] {
    if (channel().has_died(transfer.peer)) get.stop();
    return !get.in_flight();
  });
  if (get.state() != FusedCopy::State::done) co_await empty_slot_later(transfer, get, slot);
  transfer.send(bytes_of(SlotNews::emptied));
}

}  // namespace

const Protocol mailbox_route{select_mailbox, send_by_mailbox, receive_by_mailbox, nullptr, take_slot, true};

}  // namespace ferry::transport
