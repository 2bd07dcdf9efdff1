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

// Chunks are sent and received in the order of their notes, so transfers could share a tag. They
// do not, so that what a failed one leaves unreceived is not taken for another's.
class HostMpi final : public Medium {
 public:
  std::size_t chunk_bytes(const Transfer& transfer) const override {
    return transfer.both_plain ? GiB : host_chunk_bytes(transfer.bytes);
  }

  bool reserve(Transfer& transfer, Chunk& chunk, bool) const override {
    if (transfer.buffer.contiguous_on_host() != 0) return true;
    chunk.space = gpu::HostSpace(chunk.bytes, transfer.buffer.touches_gpu());
    chunk.place = {chunk.space.start(), chunk.bytes, chunk.space.use(transfer.buffer.context())};
    return true;
  }

  void announce(Links& links, Transfer& transfer, Chunk& chunk) const override {
    check_mpi(PMPI_Isend(address(transfer, chunk), narrow<int>(chunk.bytes), MPI_BYTE, transfer.peer,
                         tag(links, transfer), links.job.control(), &chunk.carrying));
    send_chunk(links, transfer, chunk);
  }

  void open(Links& links, Transfer& transfer, Chunk& chunk, Reader&) const override {
    reserve(transfer, chunk, false);
    check_mpi(PMPI_Irecv(address(transfer, chunk), narrow<int>(chunk.bytes), MPI_BYTE, transfer.peer,
                         tag(links, transfer), links.job.control(), &chunk.carrying));
  }

 private:
  static int tag(const Links& links, const Transfer& transfer) {
    const auto tags = narrow<std::uint64_t>(links.job.largest_tag() - Channel::first_payload_tag);
    return Channel::first_payload_tag +
           narrow<int>((transfer.sending ? transfer.id : transfer.peer_id) % tags);
  }
  static void* address(const Transfer& transfer, const Chunk& chunk) {
    return pointer_to(chunk.place.bytes() != 0 ? chunk.space.start()
                                               : transfer.buffer.contiguous_on_host() + chunk.position);
  }
};

}  // namespace

bool Chunk::carried() {
  int done = 1;
  if (carrying != MPI_REQUEST_NULL) check_mpi(PMPI_Test(&carrying, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

const Medium& medium_of(Method method) {
  static const SharedMemory shared;
  static const DeviceMemory device;
  static const HostMpi mpi;
  if (method == Method::through_shared) return shared;
  if (method == Method::through_device) return device;
  return mpi;
}

}  // namespace ferry::route
