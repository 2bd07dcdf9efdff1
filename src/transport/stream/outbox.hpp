// A rank's outbox is GPU memory of its own that holds its slots. The peers that read those map it once.
#pragma once
#include <span>

#include "gpu/ipc.hpp"
#include "support/backoff.hpp"
#include "support/range_allocator.hpp"

namespace ferry::transport {

std::size_t outbox_bytes();

struct Outbox {
  gpu::Context* context;
  std::uint32_t number;
  Lease space;
  RangeAllocator free;
  Retry taking;
};

// This rank's, if it is in that context and each of those ranks has mapped it. The first call offers it to
// them, and a `patient` one waits a while for their answers. May give up the lock.
Outbox* outbox_for(gpu::Context& context, std::span<const int> readers, bool patient);
// For ranks that have mapped it: whether their kernels and this rank's all run at once.
bool are_concurrent_with(const Outbox& outbox, std::span<const int> readers);

// A peer's or this rank's own, as a reader sees it.
struct MappedOutbox {
  Address start = 0;
  gpu::Memory memory;
  gpu::Imports::Handle import;
};
// In that context if it can be, which may be null. Throws if it can be in none. May give up the lock.
MappedOutbox map_outbox(int owner, std::uint32_t number, gpu::Context* context);

// Answers the offers that came before this rank had a context.
void answer_outbox_offers();
// With the channel.
void listen_for_outboxes();

}  // namespace ferry::transport
