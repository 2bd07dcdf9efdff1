#include "rma/protocol.hpp"

#include "support/settings.hpp"
#include "team/scratch.hpp"

namespace ferry::rma {
namespace {

constexpr std::uint64_t behind_ticket = UINT64_MAX;  // in place of a payload's size

team::Task<> end_of_transfer(team::Effort& effort, const route::Transfer& transfer) {
  co_await team::Until([&] { return transfer.complete; });
  effort.fail(transfer.failure);
  effort.host_bytes += transfer.host_bytes;
}

}  // namespace

team::Task<> copy_and_wait(team::Effort& effort, layout::Place from, layout::Place to, std::size_t bytes) {
  gpu::Completion completion;
  effort.copy(from, to, bytes, completion);
  co_await copies_of(effort, completion);
}

team::Task<> Payload::load(team::Effort& effort, int peer, const layout::Buffer& buffer) {
  if (effort.failed() || buffer.bytes() == 0) co_return;
  if (buffer.bytes() > settings().eager_limit) {
    effort.attempt([&] { transfer_ = message::engine().exchange().offer(peer, buffer, {}); });
    co_return;
  }
  team::Scratch scratch;
  effort.attempt([&] { scratch = team::Scratch::on_host(buffer.bytes(), buffer.context()); });
  const layout::Buffer packed = scratch.holding(layout::Layout(buffer.bytes()));
  team::Task<> download = copy_and_wait(effort, {buffer}, {packed}, buffer.bytes());
  co_await download;
  if (!effort.failed())
    bytes_.assign(pointer_to(scratch.start()), pointer_to(scratch.start()) + buffer.bytes());
}

void Payload::write(Writer& out) const {
  out.put(transfer_ ? behind_ticket : bytes_.size());
  transfer_ ? out.put(transfer_->ticket) : out.put_all<std::byte>(bytes_);
}

team::Task<> Payload::delivered(team::Effort& effort) {
  if (transfer_) co_await end_of_transfer(effort, *transfer_);
}

team::Task<> Payload::unload(team::Effort& effort, int peer, Reader& in, const layout::Buffer& buffer) {
  route::Exchange::Handle transfer;
  Draft bytes;
  effort.catching([&] {
    const auto size = in.get<std::uint64_t>();
    if (size != behind_ticket) {
      bytes = in.get_all<std::byte>(size);
      if (size > buffer.bytes()) throw Error(Fault::peer, "a peer broke the protocol");
      return;
    }
    const auto ticket = in.get<route::Ticket>();
    if (ticket.sender != peer) throw Error(Fault::peer, "a peer broke the protocol");
    transfer = message::engine().exchange().claim(ticket, 0, effort.failed() ? layout::Buffer() : buffer, {});
  });
  if (transfer) co_await end_of_transfer(effort, *transfer);
  if (bytes.empty() || effort.failed()) co_return;
  team::Scratch scratch;
  effort.attempt([&] {
    scratch = team::Scratch::on_host(bytes.size(), buffer.context());
    std::ranges::copy(bytes, pointer_to(scratch.start()));
  });
  const layout::Buffer packed = scratch.holding(layout::Layout(bytes.size()));
  team::Task<> upload = copy_and_wait(effort, {packed}, {buffer}, bytes.size());
  co_await upload;
}

}  // namespace ferry::rma
