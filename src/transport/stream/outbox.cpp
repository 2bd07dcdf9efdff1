#include "transport/stream/outbox.hpp"

#include "gpu/node_gpu_table.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/remote_buffer.hpp"

namespace ferry::transport {
namespace {

// An offer, or its answer, which has the reader's GPU, or 0 if it cannot map the outbox.
struct OutboxNews {
  std::uint64_t is_answer, number, gpu;
  gpu::Export allocation{};
  Address start = 0;
};

struct OutboxPeer {
  std::uint64_t offered = 0, answered = 0, awaited = 0;  // numbers of this rank's outboxes
  std::uint64_t gpu = 0;
  Backoff offering;
  OutboxNews its{};
  std::optional<MappedOutbox> mapped;  // it keeps the memory, should its owner reset the GPU
};

// A reset takes the memory with it, so the next message makes another. Slots may still refer to the old one.
auto* const outboxes = new std::deque<Outbox>;
auto* const outbox_peers = new std::unordered_map<int, OutboxPeer>;
auto* const unanswered_offers = new std::vector<int>;

Outbox* own_outbox(gpu::Context& context) {
  if (outboxes->empty() || (outboxes->back().context != &context && !outboxes->back().context->alive()))
    outboxes->push_back({&context, narrow<std::uint32_t>(outboxes->size() + 1), {}, {}, {}});
  Outbox& outbox = outboxes->back();
  if (outbox.context == &context && outbox.taking.is_due()) {
    outbox.space = context.pool().take(outbox_bytes());
    outbox.space ? outbox.free.add_slab(outbox.space.start(), outbox_bytes(), 0) : outbox.taking.failed();
  }
  return outbox.context == &context && outbox.space ? &outbox : nullptr;
}

void offer_outbox(const Outbox& outbox, int rank, OutboxPeer& peer) try {
  peer.offered = outboxes->size();
  peer.answered = peer.gpu = 0;
  peer.offering.begin();
  const OutboxNews offer{0, peer.offered, outbox.context->gpu(),
                         export_to(rank, outbox.context->pool().memory_of(outbox.space)),
                         outbox.space.start()};
  send(nullptr, rank, topics::outbox, bytes_of(offer));
} catch (Refusal) {
  peer.answered = peer.offered;
}

std::optional<MappedOutbox> try_mapping(int owner, const OutboxNews& offer, gpu::Context* context) try {
  if (context == nullptr || !context->alive()) return std::nullopt;
  gpu::Imports::Handle import = import_from(owner, offer.allocation, *context);
  return MappedOutbox{import->translate(offer.start), import->memory(), import};
} catch (Refusal) {
  return std::nullopt;
}

Task<> answer_offer(int rank, gpu::Context& context) {
  OutboxPeer& peer = (*outbox_peers)[rank];
  const OutboxNews offer = peer.its;
  OutboxNews answer{1, offer.number, 0};
  complaining([&] {
    const bool reaches = (gpu::Current(context), gpu::device().may_reach(offer.gpu));
    if (reaches && settings().allow_mailbox) peer.mapped = try_mapping(rank, offer, &context);
    if (peer.mapped) answer.gpu = context.gpu();
  });
  send(nullptr, rank, topics::outbox, bytes_of(answer));
  co_return;
}

}  // namespace

std::size_t outbox_bytes() { return settings().device_pool / tuning::pool_share_of_outbox / KiB * KiB; }

Outbox* outbox_for(gpu::Context& context, std::span<const int> readers, bool patient) {
  const Job& job = engine().job;
  if (!settings().allow_mailbox ||
      !std::ranges::all_of(readers, [&](int rank) { return job.is_local(rank); }))
    return nullptr;
  Outbox* const outbox = own_outbox(context);
  if (outbox == nullptr) return nullptr;
  const std::uint64_t number = outboxes->size();
  bool all_mapped = true;
  for (const int rank : readers) {
    OutboxPeer& peer = (*outbox_peers)[rank];
    const bool has_refused = peer.answered == number && peer.gpu == 0;
    if (rank != job.rank() && (peer.offered != number || (has_refused && !peer.offering.lasts())))
      offer_outbox(*outbox, rank, peer);
  }
  for (const int rank : readers) {
    if (rank == job.rank()) continue;
    OutboxPeer& peer = (*outbox_peers)[rank];
    if (peer.answered != number) hear_all();
    if (patient && std::exchange(peer.awaited, number) != number) {
      const auto deadline = std::chrono::steady_clock::now() + tuning::outbox_patience;
      const Inbox listening(topics::outbox);
      drive([&] { return peer.answered == number || std::chrono::steady_clock::now() > deadline; });
    }
    all_mapped = all_mapped && peer.answered == number && peer.gpu != 0;
  }
  return all_mapped ? outbox : nullptr;
}

bool are_concurrent_with(const Outbox& outbox, std::span<const int> readers) {
  const auto is_concurrent = [](std::uint64_t gpu) {
    return gpu::sharing_of(gpu) == gpu::Sharing::concurrent;
  };
  return is_concurrent(outbox.context->gpu()) && std::ranges::all_of(readers, [&](int rank) {
           return rank == engine().job.rank() || is_concurrent((*outbox_peers)[rank].gpu);
         });
}

MappedOutbox map_outbox(int owner, std::uint32_t number, gpu::Context* context) {
  std::optional<MappedOutbox> mapped;
  if (owner == engine().job.rank()) {
    const Outbox& own = outboxes->at(number - 1);
    mapped = {own.space.start(), own.context->pool().memory_of(own.space), nullptr};
  } else if (const OutboxPeer& peer = (*outbox_peers)[owner]; peer.its.number == number && peer.mapped) {
    const MappedOutbox first = *peer.mapped;
    if (first.memory.context != context) mapped = try_mapping(owner, peer.its, context);
    if (!mapped && !first.memory.context->alive())
      mapped = try_mapping(owner, peer.its, gpu::latest_context());
    if (!mapped) mapped = first;
  }
  if (!mapped || !mapped->memory.context->alive())
    throw Error(Fault::device, "a GPU was reset between an enqueued send and its receive");
  return std::move(*mapped);
}

void answer_outbox_offers() {
  gpu::Context* const context = unanswered_offers->empty() ? nullptr : gpu::latest_context();
  if (context == nullptr) return;
  for (const int rank : std::exchange(*unanswered_offers, {})) spawn(answer_offer(rank, *context));
}

void listen_for_outboxes() {
  subscribe(topics::outbox, [](ControlMessage& message) {
    const auto news = message.body().get<OutboxNews>();
    OutboxPeer& peer = (*outbox_peers)[message.peer];
    if (news.is_answer != 0) {
      peer.answered = news.number;
      peer.gpu = news.gpu;
      return;
    }
    peer.its = news;
    peer.mapped.reset();
    unanswered_offers->push_back(message.peer);
    answer_outbox_offers();
  });
}

}  // namespace ferry::transport
