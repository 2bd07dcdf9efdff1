// For routes that move a payload chunk by chunk through memory of the sender's that the receiver can map.
#pragma once
#include "staging/chunk_pipeline.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {

// The first three are the sender's. The last two may throw a Refusal.
struct RelayMemory {
  std::size_t (*chunk_bytes)(std::size_t total);
  // Admits the chunk, takes its block, and copies the payload there.
  Task<> (*fill)(Transfer& transfer, staging::Chunk& chunk, staging::Block& block);
  void (*describe)(Transfer& transfer, const layout::Buffer& chunk, Bytes& out);
  RemoteBuffer (*map)(Transfer& transfer, std::size_t bytes, Reader& in);
  bool never_refused = false;
  std::size_t depth = tuning::relayed_chunks_in_flight;
};

// Either end's part.
Task<> relay(Transfer& transfer, const RelayMemory& memory);

}  // namespace ferry::transport
