// A rank sends to itself: one copy.
#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

Selection select_self(const Situation& s) {
  if (!s.on_node || s.ticket.sender != engine().job.rank()) return {};
  if (!settings().allow_self) return {false, "FERRY_ROUTES leaves it out"};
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
  co_await transfer.copy_chunk(0, theirs);
  transfer.send();
}

}  // namespace

const Protocol self_route{select_self, send_to_self, receive_from_self};

}  // namespace ferry::transport
