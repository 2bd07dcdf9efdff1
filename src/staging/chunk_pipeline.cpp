#include "staging/chunk_pipeline.hpp"

#include <list>

namespace ferry::staging {

Task<Block> Chunk::take(OperationContext& op, std::size_t bytes, gpu::Context* context, From from) {
  Block block;
  const bool pooled = context != nullptr && bytes <= slab_bytes();
  const bool drains = pooled && from == From::draining;
  WaitList::Place place(room());
  co_await admit([&] {
    if (bytes == 0) return true;
    op.attempt([&] {
      if (from == From::device) block = Block::on_device(bytes, context);
      if (!block && pooled) block = (drains ? Block::draining : Block::pinned)(bytes, context);
      if (!block && !drains && (is_oldest() || overflows_ || !pooled)) block = Block::on_host(bytes, context);
    });
    return block || op.failed() || (drains && place.wait());
  });
  co_return block;
}

// Each pass starts one chunk at most, so that queueing its copy never holds up news of an earlier one.
Task<> pipeline(Chunking chunking, std::function<Task<>(Chunk&)> start) {
  std::list<Chunk, RecyclingAllocator<Chunk>> chunks;
  std::size_t index = 0;
  std::size_t position = 0;
  std::size_t overflow = 0;
  const auto can_start = [&] {
    return position < chunking.total && chunks.size() < chunking.depth + overflow;
  };
  const auto poll = [&](auto chunk) {
    chunk->previous_ = chunk == chunks.begin() ? nullptr : &*std::prev(chunk);
    chunk->overflows_ = overflow > 0;
    if (!chunk->task_.poll()) return std::next(chunk);
    chunk->task_.result();
    return chunks.erase(chunk);
  };
  co_await once([&] {
    if (chunking.overflow) overflow = chunking.overflow();
    for (auto chunk = chunks.begin(); chunk != chunks.end();) chunk = poll(chunk);
    if (can_start()) {
      const std::size_t left = chunking.total - position;
      Chunk& chunk = chunks.emplace_back();
      chunk.index = index++;
      chunk.position = position;
      chunk.size = std::min(chunking.chunk, left > chunking.tail ? left - chunking.tail : left);
      position += chunk.size;
      chunk.task_ = start(chunk);
      poll(std::prev(chunks.end()));
    }
    if (can_start()) wants_polling = true;
    return chunks.empty() && position == chunking.total;
  });
}

}  // namespace ferry::staging
