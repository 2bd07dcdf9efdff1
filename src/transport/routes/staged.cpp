// The last resort on a node, which needs nothing but the channel: each chunk travels inside a control
// message.
#include "transport/routes/relay.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

Selection select_staged(const Situation&) { return {true, "through host memory, in control messages"}; }

Task<> fill_staged_chunk(Transfer& transfer, staging::Chunk& chunk, staging::Block& block) {
  gpu::Context* context = nullptr;
  transfer.attempt([&] { context = staging::gpu_context_of(transfer.buffer); });
  block = co_await chunk.take(transfer, chunk.size, context);
  layout::Buffer staged;
  transfer.attempt([&] { staged = block.view(chunk.size); });
  co_await transfer.copy_chunk(chunk.position, staged);
}

void write_staged_chunk(Transfer&, const layout::Buffer& chunk, Bytes& out) {
  Writer(out).put_all<std::byte>({pointer_to(chunk.contiguous_start()), chunk.bytes()});
}

RemoteBuffer read_staged_chunk(Transfer&, std::size_t bytes, Reader& in) {
  RemoteBuffer chunk{{}, {}, in.get_all<std::byte>(bytes)};
  chunk.buffer = {address_of(chunk.copy.data()), bytes};
  return chunk;
}

const RelayMemory message_relay{[](std::size_t) { return tuning::ring_chunk_bytes; }, fill_staged_chunk,
                                write_staged_chunk, read_staged_chunk};

Task<> take_part_in_staged(Transfer& transfer) { return relay(transfer, message_relay); }

}  // namespace

const Protocol staged_route{select_staged, take_part_in_staged, take_part_in_staged};

}  // namespace ferry::transport
