// One rank maps the other's GPU buffer and makes one copy. If neither buffer can be mapped, the payload goes
// in chunks through the sender's device pool, which can.
#include "gpu/device_pool.hpp"
#include "gpu/node_gpu_table.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/routes/relay.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

enum IpcVariant : std::uint8_t { sender_copies, receiver_copies, through_device_pool };

Selection select_ipc_variant(const Situation& s, bool same_gpu) {
  const End& source = s.ticket.source;
  if (source.mappable != Mappable::no && source.mappable == s.target.mappable) {
    // On one GPU the lower rank copies in both directions, so the two do not take turns.
    return {true, "one copy from GPU buffer to GPU buffer",
            !same_gpu || s.ticket.sender < engine().job.rank() ? sender_copies : receiver_copies};
  }
  if (source.mappable > s.target.mappable)
    return {true, "one copy from the sender's GPU buffer", receiver_copies};
  if (source.mappable < s.target.mappable)
    return {true, "one copy into the receiver's GPU buffer", sender_copies};
  if (source.on_gpu == 0 || s.target.on_gpu == 0) return {false, "the GPU buffer has no IPC handle"};
  // Two copies by two processes: on one GPU, that is two turns.
  const bool scattered = source.scattered != 0 || s.target.scattered != 0;
  if (same_gpu && !scattered &&
      s.bytes / tuning::device_pool_threshold_factor < settings().ipc_threshold_same_gpu)
    return {false, "neither buffer has an IPC handle"};
  return {true, "through Ferry's device pool, as neither buffer has an IPC handle", through_device_pool};
}

Selection select_ipc(const Situation& s) {
  const End& source = s.ticket.source;
  if (!s.on_node || s.ticket.sender == engine().job.rank() || (source.on_gpu == 0 && s.target.on_gpu == 0))
    return {};
  if (settings().allow_ipc && (source.gpu == 0 || s.target.gpu == 0))
    return {false, "one end is pageable host memory"};
  if (const char* const why = why_not_map(s.ticket.sender)) return {false, why};
  if (s.refused == Route::ipc) return {false, "the driver refused it"};
  const bool same_gpu = source.on_gpu != 0 && s.target.on_gpu != 0 && source.gpu == s.target.gpu;
  if (source.scattered == 0 && s.target.scattered == 0 && s.bytes < settings().ipc_threshold)
    return {false, "below FERRY_IPC_THRESHOLD"};
  if (const char* const why = s.why_kernel_would_wait()) return {false, why};
  return select_ipc_variant(s, same_gpu);
}

Task<> describe_buffer(Transfer& transfer) {
  static Bytes& description = *new Bytes;  // the lock is not given up while it is in use
  description.clear();
  transfer.try_route([&] { describe(transfer.peer, transfer.buffer, description); });
  transfer.send(description);
  co_await transfer.receive();
}

Task<> copy_with_peers_buffer(Transfer& transfer) {
  Reader in = co_await transfer.receive();
  RemoteBuffer theirs;
  transfer.try_route([&] {
    if (transfer.buffer.context() == nullptr) protocol_error();
    theirs = map_buffer(transfer.peer, transfer.peers_tables(), in, *transfer.buffer.context(), Use::copies,
                        transfer.entry.bytes);
  });
  co_await transfer.copy_chunk(0, theirs.buffer);
  transfer.send();
}

// A chunk waits for the earlier ones to free their memory. If there are none, the pool is too full.
Task<> fill_device_chunk(Transfer& transfer, staging::Chunk& chunk, staging::Block& block) {
  co_await chunk.admit([&] {
    transfer.try_route([&] {
      block = staging::Block::on_device(chunk.size, transfer.buffer.context());
      if (!block && chunk.is_oldest()) throw Refusal::this_time;
    });
    return block || !transfer.works();
  });
  const layout::Buffer staged = block.view(chunk.size);
  co_await transfer.copy_chunk(chunk.position, staged);
}

const RelayMemory device_pool_relay{
    [](std::size_t) { return gpu::DevicePool::slab_bytes(); },
    fill_device_chunk,
    [](Transfer& transfer, const layout::Buffer& chunk, Bytes& out) { describe(transfer.peer, chunk, out); },
    [](Transfer& transfer, std::size_t bytes, Reader& in) {
      return map_buffer(transfer.peer, {}, in, *transfer.buffer.context(), Use::copies, bytes);
    },
    false,
    tuning::device_chunks_in_flight};

Task<> take_part_in_ipc(Transfer& transfer) {
  if (transfer.variant == through_device_pool) return relay(transfer, device_pool_relay);
  return (transfer.variant == sender_copies) == transfer.sending ? copy_with_peers_buffer(transfer)
                                                                 : describe_buffer(transfer);
}

}  // namespace

const Protocol ipc_route{select_ipc, take_part_in_ipc, take_part_in_ipc};

}  // namespace ferry::transport
