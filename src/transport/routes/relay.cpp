#include "transport/routes/relay.hpp"

namespace ferry::transport {
namespace {

// The sender's buffer is free once the last chunk is announced, unless the receiver may still refuse.
Task<> announce_chunk(Transfer& transfer, const RelayMemory& memory, staging::Chunk& chunk) {
  staging::Block block;
  co_await memory.fill(transfer, chunk, block);
  co_await chunk.in_order();
  Bytes announcement;
  Writer(announcement).put(chunk.size);
  transfer.try_route([&] { memory.describe(transfer, block.view(chunk.size), announcement); });
  transfer.send(announcement);
  if (memory.never_refused && chunk.position + chunk.size == transfer.entry.bytes) transfer.mark_complete();
  co_await once([&] { return chunk.is_oldest(); });
  co_await transfer.receive();
}

Task<> empty_chunk(Transfer& transfer, const RelayMemory& memory, staging::Chunk& chunk, Reader in) {
  RemoteBuffer theirs;
  transfer.try_route([&] { theirs = memory.map(transfer, chunk.size, in); });
  co_await chunk.in_order();
  co_await transfer.copy_chunk(chunk.position, theirs.buffer);
  co_await chunk.in_order();
  transfer.send();
}

// Each chunk reads its announcement once the one before has read its own.
Task<> await_chunk(Transfer& transfer, const RelayMemory& memory, staging::Chunk& chunk) {
  co_await once([&] { return chunk.has_turn(); });
  Reader in = co_await transfer.receive();
  if (in.get<std::size_t>() != chunk.size) protocol_error();
  co_await empty_chunk(transfer, memory, chunk, in);
}

// The sender's settings decide the chunks' size, so the first announcement tells it.
Task<> receive_relayed(Transfer& transfer, const RelayMemory& memory) {
  Reader first = co_await transfer.receive();
  const staging::Chunking chunking{transfer.entry.bytes, first.get<std::size_t>(), memory.depth};
  if (chunking.chunk == 0) protocol_error();
  const auto start = [&](staging::Chunk& chunk) {
    return chunk.index == 0 ? empty_chunk(transfer, memory, chunk, first)
                            : await_chunk(transfer, memory, chunk);
  };
  co_await staging::pipeline(chunking, start);
}

}  // namespace

Task<> relay(Transfer& transfer, const RelayMemory& memory) {
  if (!transfer.sending) return receive_relayed(transfer, memory);
  const std::size_t total = transfer.entry.bytes;
  return staging::pipeline({total, memory.chunk_bytes(total), memory.depth},
                           [&](staging::Chunk& chunk) { return announce_chunk(transfer, memory, chunk); });
}

}  // namespace ferry::transport
