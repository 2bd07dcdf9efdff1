// A rank sends to itself: one copy, or two through the host where one would have to wait.
#include "runtime/engine.hpp"
#include "staging/staged_buffer.hpp"
#include "support/settings.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

constexpr std::uint8_t through_host = 1;

Selection select_self(const Situation& s) {
  if (!s.on_node || s.ticket.sender != engine().job.rank()) return {};
  if (!settings().allow_self) return {false, "FERRY_ROUTES leaves it out"};
  if (s.why_kernel_would_wait() != nullptr)
    return {true, "a rank sends to itself, through pinned memory", through_host};
  return {true, "a rank sends to itself"};
}

Task<> send_to_self(Transfer& transfer) {
  const Address buffer = address_of(&transfer.buffer);
  transfer.send(bytes_of(buffer));
  co_await transfer.receive();
}

Task<> receive_from_self(Transfer& transfer) {
  Reader in = co_await transfer.receive();
  const auto& theirs = *reinterpret_cast<const layout::Buffer*>(pointer_to(in.get<Address>()));
  staging::HostCopy copy;
  if (transfer.variant == through_host)
    copy = co_await staging::copy_to_host(transfer, theirs, transfer.entry.bytes);
  co_await transfer.copy_chunk(0, copy.block ? copy.buffer : theirs);
  transfer.send();
}

}  // namespace

const Protocol self_route{select_self, send_to_self, receive_from_self};

}  // namespace ferry::transport
