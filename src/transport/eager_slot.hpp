// How an eager message travels between a node's concurrent ranks. Its ticket leaves at once, and names a slot
// of the sender's pinned pool, which the sender's kernel fills while the receiver's is being launched. The
// send is then complete. The receiver needs nothing more of it, and can read the slot with its CPU too.
#pragma once
#include "staging/short_copy.hpp"
#include "transport/ticket.hpp"

namespace ferry::transport {

struct EagerSlot {
  staging::Block block;  // empty for none
  std::size_t bytes = 0;
  gpu::Context* context = nullptr;
};

// Inside the user's call. A slot for this buffer and its ticket, unless the message must go as ordinary data.
// The ticket must reach that rank, or else be withdrawn.
EagerSlot take_eager_slot(int peer, const layout::Buffer& buffer, int tag, Ticket& ticket);
void withdraw_eager_slot(const Ticket& ticket);

// Both follow the operation's streams, and take every step after a failure, which then reaches the receiver.
Task<> fill_eager_slot(OperationContext& op, const layout::Buffer& user, EagerSlot slot);
Task<> empty_eager_slot(OperationContext& op, const Ticket& ticket, const layout::Buffer& user,
                        std::size_t bytes);

// With the channel.
void listen_for_slot_offers();

}  // namespace ferry::transport
