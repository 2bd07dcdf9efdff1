#include "transport/eager_slot.hpp"

#include <deque>

#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "staging/staged_buffer.hpp"
#include "support/settings.hpp"
#include "transport/control.hpp"
#include "transport/data_wait.hpp"

namespace ferry::transport {
namespace {

using layout::Fusing;

// The payload follows it, in the LL format.
struct alignas(64) SlotHeader {
  std::atomic<std::uint32_t> sender_failed, emptied;
};

SlotHeader& header_at(Address slot) { return *reinterpret_cast<SlotHeader*>(pointer_to(slot)); }
staging::LlBuffer payload_at(Address slot, std::size_t bytes) { return {slot + sizeof(SlotHeader), bytes}; }
std::size_t slot_bytes(std::size_t payload) {
  return sizeof(SlotHeader) + staging::LlBuffer::room_for(payload);
}
Address slot_in(const gpu::Arena& pool, const Ticket& ticket) {
  return pool.start() + ticket.slot * sizeof(SlotHeader);
}

auto* const filled_slots = new std::deque<EagerSlot>;
// Clearing one takes as long as the rest of a send, so some are cleared while the GPU works.
auto* const cleared_slots = new std::deque<EagerSlot>;

bool is_emptied(const EagerSlot& slot) { return header_at(slot.block.start()).emptied != 0; }
void clear(const EagerSlot& slot) { std::memset(pointer_to(slot.block.start()), 0, slot.bytes); }

void sweep_slots() {
  std::erase_if(*filled_slots, is_emptied);
  cleared_slots->clear();
}

void look_at_oldest_slot() {
  if (filled_slots->empty()) return;
  EagerSlot slot = std::move(filled_slots->front());
  filled_slots->pop_front();
  if (!is_emptied(slot)) return filled_slots->push_back(std::move(slot));
  clear(cleared_slots->emplace_back(std::move(slot)));
  if (cleared_slots->size() > tuning::most_cleared_slots) cleared_slots->pop_front();
}

// Empty if there is no room.
EagerSlot clear_slot_for(const layout::Buffer& buffer) {
  EagerSlot slot{{}, slot_bytes(buffer.bytes()), layout::sole_context_of(buffer)};
  const auto found = std::ranges::find_if(*cleared_slots, [&](const EagerSlot& each) {
    return each.bytes == slot.bytes && each.context == slot.context;
  });
  if (found != cleared_slots->end()) {
    slot = std::move(*found);
    cleared_slots->erase(found);
    return slot;
  }
  slot.block = staging::Block::pinned(slot.bytes, slot.context);
  slot.block ? clear(slot) : sweep_slots();
  return slot;
}

// The first message asks.
bool reads_own_pool(int rank) {
  Peer& peer = peer_of(rank);
  if (!std::exchange(peer.offered_slots, true))
    send(nullptr, rank, topics::slot_offer, bytes_of(gpu::PinnedPool::instance().key()));
  return peer.takes_slots;
}

gpu::Arena* pool_of(int rank) {
  return rank == engine().job.rank() ? &gpu::PinnedPool::instance().arena() : peer_of(rank).pool.get();
}

Task<> fill_by_cpu(OperationContext& op, const layout::Buffer& user, staging::LlBuffer payload) {
  const staging::HostCopy copy = co_await staging::copy_to_host(op, user, user.bytes());
  if (!op.failed()) payload.write(pointer_to(copy.block.start()), user.bytes());
}

// All of it must have come before the slot is used again, however little is wanted.
Task<> empty_by_cpu(OperationContext& op, const Ticket& ticket, Address slot, const layout::Buffer& user,
                    std::size_t bytes) {
  std::array<std::byte, tuning::largest_fused_host_copy> data;
  staging::LlBuffer payload = payload_at(slot, ticket.bytes);
  const DataWait wait(ticket.sender);
  co_await Until([&] {
    if (payload.read(data.data())) return true;
    if (header_at(slot).sender_failed != 0) op.fail(ErrorNotice{ticket.sender});
    op.attempt([&] { wait.check(); });
    if (channel().has_died(ticket.sender)) op.fail(notice_of_death(ticket.sender));
    return op.failed();
  });
  const staging::HostCopy copy(op, bytes, staging::gpu_context_of(user));
  if (!op.failed()) std::memcpy(pointer_to(copy.block.start()), data.data(), bytes);
  staging::ShortCopy upload;
  co_await Until([&] { return upload.start(op, user, copy.buffer, bytes, true); });
  co_await Until([&] { return upload.has_ended(op); });
}

}  // namespace

// A message that is shorter than a ticket gains nothing from a slot.
EagerSlot take_eager_slot(int peer, const layout::Buffer& buffer, int tag, Ticket& ticket) {
  const Job& job = engine().job;
  if (buffer.bytes() < ticket_bytes || !settings().allow_mailbox || !job.is_local(peer) ||
      !job.takes_tickets() || engine().helper == nullptr || engine().outlived_world || !reads_own_pool(peer))
    return {};
  if (filled_slots->size() >= tuning::most_eager_slots) sweep_slots();
  if (filled_slots->size() >= tuning::most_eager_slots) return {};
  EagerSlot slot = clear_slot_for(buffer);
  const std::size_t place = (slot.block.start() - pool_of(job.rank())->start()) / sizeof(SlotHeader);
  if (!slot.block.is_pinned() || place > UINT32_MAX) return {};
  ticket = {.secret = job.secret(),
            .topic = topics::slot_offer,
            .bytes = buffer.bytes(),
            .source = {},
            .pool = {},
            .sender = job.rank(),
            .route = Route::eager,
            .slot = static_cast<std::uint32_t>(place),
            .tag = tag};
  ticket.checksum = ticket.digest();
  return slot;
}

void withdraw_eager_slot(const Ticket& ticket) {
  header_at(slot_in(*pool_of(ticket.sender), ticket)).emptied = 1;
}

Task<> fill_eager_slot(OperationContext& op, const layout::Buffer& user, EagerSlot slot) {
  const staging::LlBuffer payload = payload_at(slot.block.start(), user.bytes());
  gpu::FusedCopy put;
  co_await Until([&] {
    return staging::start_fused(op, put, user, payload.job(gpu::FusedKind::put_ll)) != Fusing::must_wait;
  });
  co_await Until([&] {
    if (put.state() == gpu::FusedCopy::State::running) look_at_oldest_slot();
    return !put.in_flight();
  });
  if (put.state() == gpu::FusedCopy::State::done) {
    op.entry.host_bytes += user.bytes();
  } else {
    co_await fill_by_cpu(op, user, payload);
  }
  if (op.failed()) header_at(slot.block.start()).sender_failed = 1;
  filled_slots->push_back(std::move(slot));
}

Task<> empty_eager_slot(OperationContext& op, const Ticket& ticket, const layout::Buffer& user,
                        std::size_t bytes) {
  gpu::Arena* const pool = pool_of(ticket.sender);
  if (pool == nullptr || ticket.bytes > tuning::largest_fused_host_copy ||
      !pool->holds(ticket.slot * sizeof(SlotHeader), slot_bytes(ticket.bytes)))
    protocol_error();
  const Address slot = slot_in(*pool, ticket);
  gpu::FusedCopy get;
  gpu::Context* const context = layout::sole_context_of(user);
  op.attempt([&] {
    if (bytes == ticket.bytes && context != nullptr &&
        context->fused().accepts(gpu::FusedQueue::Order::none) &&
        pool->memory_at(slot, context).kind == gpu::Kind::pinned && gpu::BlockedInMpi::any())
      staging::start_fused(op, get, user, payload_at(slot, bytes).job(gpu::FusedKind::get_ll));
  });
  co_await Until([&] {
    if (header_at(slot).sender_failed != 0 || channel().has_died(ticket.sender)) get.stop();
    return !get.in_flight();
  });
  if (get.state() == gpu::FusedCopy::State::done) {
    op.entry.host_bytes += bytes;
  } else {
    co_await empty_by_cpu(op, ticket, slot, user, bytes);
  }
  header_at(slot).emptied.store(1, std::memory_order_release);
}

// An empty message is the answer yes.
void listen_for_slot_offers() {
  subscribe(topics::slot_offer, [](ControlMessage& message) {
    Peer& peer = peer_of(message.peer);
    if (message.body().left() == 0) {
      peer.takes_slots = true;
    } else if (message.peer == engine().job.rank() ||
               (settings().allow_mailbox &&
                peer.reach_pool(message.body().get<SharedFile::Key>()) != nullptr)) {
      send(nullptr, message.peer, topics::slot_offer);
    }
  });
}

}  // namespace ferry::transport
