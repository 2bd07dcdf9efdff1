#include "transport/mailbox.hpp"

#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {
namespace {

std::size_t mailbox_bytes() {
  const std::size_t peers = std::max<std::size_t>(1, engine().job.node().ranks().size() - 1);
  return std::min(tuning::largest_mailbox,
                  std::bit_floor(settings().device_pool / tuning::pool_share_of_mailboxes / peers));
}

}  // namespace

std::size_t most_bytes_for_own_mailboxes() {
  return std::min(tuning::largest_mailbox_message, mailbox_bytes() / 4);
}

// A reset takes the memory with it, so the next message makes another.
void OwnMailbox::grant(int sender, gpu::Context& context) noexcept try {
  if (context_ != nullptr && !context_->alive()) granting_ = {};
  if (!granting_.is_due()) return;
  context_ = &context;
  space_ = {};
  space_ = context.pool().take(mailbox_bytes());
  number_ = static_cast<std::uint16_t>(number_ % UINT16_MAX + 1);
  if (!space_) return granting_.failed();
  const PeersMailbox::Grant grant{export_to(sender, context.pool().memory_of(space_)),
                                  space_.start(),
                                  mailbox_bytes(),
                                  most_bytes_for_own_mailboxes(),
                                  context.gpu(),
                                  number_};
  send(nullptr, sender, topics::mailbox, bytes_of(grant));
} catch (...) {
  space_ = {};
  granting_.failed();
}

Address OwnMailbox::find(std::uint16_t number, const gpu::Context& context, std::size_t offset,
                         std::size_t bytes) const {
  return space_ && number == number_ && &context == context_ && offset + bytes <= mailbox_bytes()
             ? space_.start() + offset
             : 0;
}

void PeersMailbox::map(int receiver, gpu::Context& context) noexcept try {
  context_ = &context;
  import_ = nullptr;
  {
    const gpu::Current current(context);
    if (!gpu::device().may_reach(grant.gpu)) return;
  }
  gpu::Imports::Handle import = import_from(receiver, grant.allocation, context);
  const Address start = import->translate(grant.start);
  if (import->memory().covers(start, start + grant.bytes)) import_ = std::move(import);
} catch (...) {
  context_ = nullptr;
  refusal_.begin();
}

void listen_for_mailboxes() {
  subscribe(topics::mailbox, [](ControlMessage& message) {
    peer_of(message.peer).its_mailbox =
        std::make_shared<PeersMailbox>(message.body().get<PeersMailbox::Grant>());
  });
}

}  // namespace ferry::transport
