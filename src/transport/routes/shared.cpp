// In chunks through the sender's pinned pool, which the receiver maps. Download and upload overlap.
#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/routes/relay.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

Selection select_shared(const Situation& s) {
  if (!s.on_node) return {};
  if (!settings().allow_shared) return {false, "FERRY_ROUTES leaves it out"};
  if (s.ticket.sender == engine().job.rank()) return {};
  if (peer_of(s.ticket.sender).reach_pool(s.ticket.pool) == nullptr)
    return {false, "the sender's pool cannot be mapped"};
  return {true, "through pinned memory that both ranks map"};
}

std::size_t shared_chunk_bytes(std::size_t total) {
  const std::size_t wanted =
      std::max(round_up(total / tuning::shared_chunks, 4 * KiB), tuning::least_shared_chunk);
  return std::min({wanted, settings().chunk_size / 64 * 64, staging::slab_bytes()});
}

// Counts a chunk among the bytes that all transfers are downloading.
class Downloading : Immovable {
 public:
  static bool has_room_for(std::size_t bytes) {
    return total < std::max(tuning::most_bytes_downloading, 2 * bytes);
  }
  explicit Downloading(std::size_t bytes) : bytes_(bytes) { total += bytes; }
  ~Downloading() {
    total -= bytes_;
    staging::room().wake();
  }

 private:
  static inline std::size_t total = 0;
  std::size_t bytes_;
};

Task<> fill_shared_chunk(Transfer& transfer, staging::Chunk& chunk, staging::Block& block) {
  {
    WaitList::Place place(staging::room());
    co_await chunk.admit([&] {
      if (Downloading::has_room_for(chunk.size))
        transfer.attempt(
            [&] { block = staging::Block::draining(chunk.size, staging::gpu_context_of(transfer.buffer)); });
      return block || transfer.failed() || place.wait();
    });
  }
  const Downloading downloading(chunk.size);
  layout::Buffer staged;
  transfer.attempt([&] { staged = block.view(chunk.size); });
  co_await transfer.copy_chunk(chunk.position, staged);
}

void describe_shared_chunk(Transfer&, const layout::Buffer& chunk, Bytes& out) {
  Writer(out).put(chunk.contiguous_start() - gpu::PinnedPool::instance().arena().start());
}

RemoteBuffer map_shared_chunk(Transfer& transfer, std::size_t bytes, Reader& in) {
  gpu::Arena& pool = *peer_of(transfer.peer).pool;
  const auto offset = in.get<std::uint64_t>();
  if (!pool.holds(offset, bytes)) protocol_error();
  const Address start = pool.start() + offset;
  return {{}, {start, bytes, pool.memory_at(start, staging::gpu_context_of(transfer.buffer))}};
}

const RelayMemory pinned_pool_relay{shared_chunk_bytes, fill_shared_chunk, describe_shared_chunk,
                                    map_shared_chunk, true};

Task<> take_part_in_shared(Transfer& transfer) { return relay(transfer, pinned_pool_relay); }

}  // namespace

const Protocol shared_route{select_shared, take_part_in_shared, take_part_in_shared};

}  // namespace ferry::transport
