#include "transport/payload.hpp"

#include "staging/staged_buffer.hpp"
#include "support/settings.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {
namespace {

constexpr std::uint64_t behind_ticket = UINT64_MAX;  // in place of a payload's size

Task<> end_of_transfer(OperationContext& op, std::shared_ptr<Transfer> transfer) {
  transfer->reported = transfer->buffer.touches_gpu();
  co_await Until([&] { return transfer->complete; });
  op.absorb(*transfer);
}

}  // namespace

Task<> send_payload(OperationContext& op, int peer, Topic topic, const layout::Buffer& buffer) {
  std::shared_ptr<Transfer> transfer;
  staging::StagedBuffer staged;
  co_await op.streams();
  op.attempt([&] {
    if (buffer.bytes() > settings().eager_limit) transfer = offer(peer, buffer);
    if (!transfer && buffer.bytes() > 0) staged.pack(layout::Buffer(buffer));
  });
  co_await staged.download(op);
  Bytes message;
  Writer out(message);
  const std::size_t bytes = op.failed() ? 0 : buffer.bytes();
  out.put(transfer ? behind_ticket : bytes);
  transfer ? out.put(transfer->ticket) : out.put_all<std::byte>({staged.base(), bytes});
  send(&op, peer, topic, message);
  if (transfer) co_await end_of_transfer(op, transfer);
}

Task<> receive_payload(OperationContext& op, int peer, Topic topic, const layout::Buffer& buffer) {
  Inbox inbox(topic);
  const ControlMessage message = co_await inbox.receive(op, peer);
  co_await op.streams();
  Reader in = message.body();
  std::size_t bytes = in.get<std::uint64_t>();
  const auto ticket = bytes == behind_ticket ? std::optional(in.get<Ticket>()) : std::nullopt;
  if (ticket && ticket->sender != peer) protocol_error();
  if (ticket) bytes = ticket->bytes;
  if (bytes > buffer.bytes()) op.fail(Fault::truncated, "a block is longer than its buffer");
  if (ticket) {
    Task<> end = end_of_transfer(op, claim(*ticket, op.failed() ? layout::Buffer() : buffer));
    co_await end;
  } else if (bytes > 0) {
    staging::Block block;
    layout::Buffer staged;
    op.attempt([&] {
      block = staging::Block::on_host(bytes, staging::gpu_context_of(buffer));
      staged = block.view(bytes);
      std::memcpy(pointer_to(block.start()), in.get_bytes(bytes).data(), bytes);
    });
    Task<> upload = op.copy({staged}, {buffer}, bytes);
    co_await upload;
  }
}

}  // namespace ferry::transport
