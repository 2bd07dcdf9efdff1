// The routes on which the host MPI carries the payload, chunk by chunk, so that packing, download, transfer,
// upload and unpacking overlap: `pipeline` from and to host memory, and `native` from and to GPU memory.
//
// Both ends work the chunks out from the ticket, and each transfer has a tag of its own, so chunks need no
// control messages and never mix. The whole payload travels, even if the receiver takes less. In place of
// an error notice, a sender that has failed sends empty chunks.
//
// Either rank may block in the host MPI, which then moves only the chunks that it has been given. So a sender
// that is about to block gives it all of them, and one whose receiver has blocked stages all of them.
#include <set>

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "runtime/engine.hpp"
#include "staging/chunk_pipeline.hpp"
#include "transport/selection.hpp"

namespace ferry::transport {
namespace {

using staging::Chunk;

struct ChunkTags {
  std::set<int> in_use;
  std::size_t unanswered = 0;  // of those, for sends that may never be received
  int last = first_chunk_tag;
  WaitList waiting;

  int take() {
    do {
      last = last + 1 >= first_proxy_tag(engine().job) ? first_chunk_tag : last + 1;
    } while (!in_use.insert(last).second);
    return last;
  }
};
auto* const chunk_tags = new ChunkTags;

// Gives a sender's tag back.
struct TagInUse : Immovable {
  int tag;
  bool unanswered;

  TagInUse(int taken, bool started) : tag(taken), unanswered(started) {}
  ~TagInUse() {
    chunk_tags->in_use.erase(tag);
    if (unanswered) --chunk_tags->unanswered;
    chunk_tags->waiting.wake();
  }
};

// How long this rank has polled since the host MPI last finished with a chunk of its own.
class Stall {
 public:
  Ticks look() {
    const Ticks before = std::exchange(last_look_, ticks());
    return length_ += std::min(last_look_ - before, tuning::most_ticks_between_polls);
  }
  bool is_long() const { return length_ >= tuning::ticks_of_long_stall; }
  void end() { length_ = 0; }

 private:
  Ticks last_look_ = 0, length_ = 0;
};
constinit Stall stall;

// A sender that has not been matched can wait for its receiver, as long as it polls.
bool must_get_on(const Transfer& transfer) {
  return (transfer.matched && transfer.outlasts_buffer) || Obligation::is_due();
}

auto* const abandoned = new std::deque<staging::Block>;

// What the host MPI is given for one chunk.
struct Carried : Immovable {
  // A transfer cut short leaves the host MPI with memory that it may still read or write.
  ~Carried() {
    if (request != MPI_REQUEST_NULL) abandoned->push_back(std::move(block));
  }

  auto arrival() {
    return Until([this] {
      int done = 0;
      check_mpi(PMPI_Test(&request, &done, &status));
      return done != 0;
    });
  }

  Address start = 0;
  staging::Block block;
  layout::Buffer staged;  // empty if `start` is in the user's buffer itself
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status{};
};

// Chunks of a sender that has been matched always drain, if every helper calls MPI. Others must not fill the
// pool that those wait for.
Task<> find_memory(Transfer& transfer, Chunk& chunk, Carried& carried) {
  const layout::Buffer& user = transfer.buffer;
  gpu::Context* context = nullptr;
  const bool drains = transfer.sending && transfer.matched && engine().job.all_have(Threading::multiple);
  auto from = drains ? Chunk::From::draining : Chunk::From::host;
  transfer.attempt([&] {
    context = staging::gpu_context_of(user);
    if (transfer.entry.route == Route::native && user.all_on_gpu() && compat::host_mpi_may_use(context))
      from = Chunk::From::device;
    const Address direct =
        from == Chunk::From::device ? compat::start_for_host_mpi(user) : user.contiguous_on_host();
    if (direct != 0 && !transfer.outlasts_buffer && chunk.position + chunk.size <= transfer.entry.bytes)
      carried.start = direct + chunk.position;
  });
  carried.block = co_await chunk.take(transfer, carried.start == 0 ? chunk.size : 0, context, from);
  transfer.attempt([&] { carried.staged = carried.block.view(chunk.size); });
  if (carried.block.on_gpu() || (carried.start != 0 && from == Chunk::From::device))
    compat::check_ucx_cache(carried.block ? carried.block.start() : carried.start, chunk.size);
  if (carried.start == 0 && !carried.block && !transfer.sending)
    carried.block = staging::Block::sink(chunk.size);
  if (carried.block) carried.start = carried.block.start();
}

// The host MPI may take long over a call, so copies are started first. The last send is synchronous, so that
// the tag stays taken until every chunk has been matched.
Task<> send_chunk(Transfer& transfer, Chunk& chunk, int tag) {
  Carried carried;
  co_await find_memory(transfer, chunk, carried);
  co_await transfer.copy_chunk(chunk.position, carried.staged);
  co_await chunk.in_order();
  gpu::submit_streams();
  {
    const compat::ContextForHostMpi context;
    const void* const start = pointer_to(carried.start);
    const int bytes = transfer.failed() ? 0 : narrow<int>(chunk.size);
    MPI_Comm comm = engine().job.control();
    check_mpi(chunk.position + chunk.size == transfer.ticket.bytes
                  ? PMPI_Issend(start, bytes, MPI_BYTE, transfer.peer, tag, comm, &carried.request)
                  : PMPI_Isend(start, bytes, MPI_BYTE, transfer.peer, tag, comm, &carried.request));
  }
  if (chunk.position + chunk.size == transfer.ticket.bytes) transfer.obligation.reset();
  co_await once([&] { return chunk.is_oldest(); });
  co_await carried.arrival();
  stall.end();
}

Task<> receive_chunk(Transfer& transfer, Chunk& chunk, int tag) {
  Carried carried;
  co_await find_memory(transfer, chunk, carried);
  co_await chunk.in_order();
  {
    const compat::ContextForHostMpi context;
    check_mpi(PMPI_Irecv(pointer_to(carried.start), narrow<int>(chunk.size), MPI_BYTE, transfer.peer, tag,
                         engine().job.control(), &carried.request));
  }
  co_await carried.arrival();
  if (received_bytes(carried.status) != chunk.size) transfer.fail(ErrorNotice{transfer.peer});
  Task<> upload = transfer.copy_chunk(chunk.position, carried.staged);
  upload.poll();
  gpu::submit_streams();
  co_await upload;
}

Task<> carry(Transfer& transfer, int tag) {
  const JobSettings& agreed = engine().job.agreed();
  const std::size_t total = transfer.ticket.bytes;
  staging::Chunking chunking{total, narrow<std::size_t>(agreed.round_bytes)};
  if (transfer.entry.route != Route::native)
    chunking.chunk =
        std::min(std::max(tuning::least_network_chunk, round_up(total / tuning::network_chunks, 4 * KiB)),
                 narrow<std::size_t>(agreed.chunk_bytes) / 64 * 64);
  if (transfer.entry.route == Route::pipeline && std::min(total, chunking.chunk) > 4 * tuning::network_tail)
    chunking.tail = tuning::network_tail;
  if (transfer.sending) {
    chunking.overflow = [&transfer, chunk = chunking.chunk]() -> std::size_t {
      if (!must_get_on(transfer)) return 0;
      const Ticks length = stall.look();
      if (stall.is_long()) chunk_tags->waiting.wake();
      if (stall.is_long() && transfer.matched && transfer.outlasts_buffer && !transfer.obligation &&
          !is_only_probed(transfer))
        transfer.mark_complete();
      return length / tuning::stalled_ticks_per_byte / chunk;
    };
  }
  return staging::pipeline(chunking, [&transfer, tag](Chunk& chunk) {
    return (transfer.sending ? send_chunk : receive_chunk)(transfer, chunk, tag);
  });
}

Task<> send_through_mpi(Transfer& transfer) {
  const bool started = transfer.ticket.chunk_tag != 0;
  if (!started) {
    WaitList::Place place(chunk_tags->waiting);
    co_await once([&] {
      const std::size_t most =
          stall.is_long() ? narrow<std::size_t>(engine().job.largest_tag() / 2) : tuning::most_pipelines;
      return chunk_tags->in_use.size() < most || place.wait();
    });
  }
  const TagInUse held(started ? transfer.ticket.chunk_tag : chunk_tags->take(), started);
  if (chunk_tags->in_use.size() == 1) stall.end();
  if (!started) transfer.send(bytes_of(held.tag));
  co_await carry(transfer, held.tag);
}

// It takes no memory until the sender has begun.
Task<> receive_through_mpi(Transfer& transfer) {
  int tag = transfer.ticket.chunk_tag;
  if (tag == 0) {
    Reader in = co_await transfer.receive();
    tag = in.get<int>();
  }
  if (tag < first_chunk_tag) protocol_error();
  co_await carry(transfer, tag);
}

void start_before_answer(Ticket& ticket) {
  if (chunk_tags->unanswered == tuning::most_unanswered_pipelines) return;
  ++chunk_tags->unanswered;
  ticket.chunk_tag = chunk_tags->take();
}

Selection if_remote(bool serves) { return {serves, serves ? "the sender is on another node" : nullptr}; }

}  // namespace

const Protocol native_route{
    [](const Situation& s) { return if_remote(!s.on_node && engine().job.agreed().native != 0); },
    send_through_mpi, receive_through_mpi, start_before_answer};
const Protocol pipeline_route{[](const Situation& s) { return if_remote(!s.on_node); }, send_through_mpi,
                              receive_through_mpi, start_before_answer};

}  // namespace ferry::transport
