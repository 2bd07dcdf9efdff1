#include "route/medium.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/pinned_pool.hpp"
#include "route/exposure.hpp"
#include "support/settings.hpp"

namespace ferry::route {
namespace {

[[noreturn]] void reject_chunk() { throw Error(Fault::peer, "a peer named a chunk outside its pool"); }

// Eight chunks overlap the two copies well; below 256 KiB a chunk's fixed cost outweighs that.
std::size_t host_chunk_bytes(std::size_t total) {
  const std::size_t wanted = std::max(round_up(total / 8, 4 * KiB), 256 * KiB);
  return std::min(
      {wanted, settings().chunk_size / 64 * 64, gpu::Arena::slab_bytes_for(settings().pinned_pool)});
}

template <class... Parts>
void send_chunk(Links& links, Transfer& transfer, const Chunk& chunk, const Parts&... parts) {
  links.channel.send(transfer.peer, transfer.note(Verb::chunk), [&](Writer& out) {
    out.put(chunk.bytes);
    (out.put(parts), ...);
  });
}

class SharedMemory final : public Medium {
 public:
  std::size_t chunk_bytes(const Transfer& transfer) const override {
    return host_chunk_bytes(transfer.bytes);
  }

  bool reserve(Transfer& transfer, Chunk& chunk, bool) const override {
    gpu::PinnedPool& pool = gpu::PinnedPool::instance();
    chunk.lease = pool.take(chunk.bytes, gpu::PinnedPool::Use::moving);
    if (chunk.lease) settle(pool.arena(), chunk.lease.start(), transfer, chunk);
    return static_cast<bool>(chunk.lease);
  }

  void announce(Links& links, Transfer& transfer, Chunk& chunk) const override {
    send_chunk(links, transfer, chunk, chunk.lease.start() - gpu::PinnedPool::instance().arena().start());
  }

  void open(Links& links, Transfer& transfer, Chunk& chunk, Reader& body) const override {
    gpu::Arena& pool = *links.peers[transfer.peer].pool;
    const auto offset = body.get<std::uint64_t>();
    if (!pool.holds(offset, chunk.bytes)) reject_chunk();
    settle(pool, pool.start() + offset, transfer, chunk);
  }

 private:
  static void settle(gpu::Arena& pool, Address at, Transfer& transfer, Chunk& chunk) {
    chunk.place = {at, chunk.bytes,
                   pool.memory_at(at, transfer.buffer.touches_gpu() ? transfer.buffer.context() : nullptr)};
  }
};

class DeviceMemory final : public Medium {
 public:
  std::size_t chunk_bytes(const Transfer&) const override { return gpu::DevicePool::slab_bytes(); }

  bool reserve(Transfer& transfer, Chunk& chunk, bool first) const override {
    gpu::DevicePool& pool = transfer.buffer.context()->pool();
    chunk.lease = pool.take(chunk.bytes);
    if (!chunk.lease && first) throw Refusal{false};
    if (chunk.lease) chunk.place = {chunk.lease.start(), chunk.bytes, pool.memory_of(chunk.lease)};
    return static_cast<bool>(chunk.lease);
  }

  void announce(Links& links, Transfer& transfer, Chunk& chunk) const override {
    send_chunk(links, transfer, chunk, chunk.lease.start(),
               export_to(links, transfer.peer, chunk.place.runs().front().memory));
  }

  void open(Links& links, Transfer& transfer, Chunk& chunk, Reader& body) const override {
    const auto remote = body.get<Address>();
    chunk.import = import_from(links, transfer.peer, body.get<gpu::Export>(), *transfer.buffer.context());
    const Address at = chunk.import->translate(remote);
    if (!chunk.import->memory().covers(at, at + chunk.bytes)) reject_chunk();
    chunk.place = {at, chunk.bytes, chunk.import->memory()};
  }
};

}  // namespace

const Medium& medium_of(Method method) {
  static const SharedMemory shared;
  static const DeviceMemory device;
  if (method == Method::through_shared) return shared;
  return device;
}

}  // namespace ferry::route
