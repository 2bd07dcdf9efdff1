#include "coll/buffer_exchange.hpp"

#include "transport/agreement.hpp"

namespace ferry::coll {
namespace {

using transport::Refusal;

// Refusals are ORed, so that all know of one.
template <class Work>
void unless_refused(Collective& op, std::uint64_t& refusal, const Work& work) {
  op.attempt([&] {
    try {
      if (refusal == 0) work();
    } catch (Refusal why) {
      refusal = static_cast<std::uint64_t>(why);
    }
  });
}

// The worker gets a message whatever happens, which ends in a byte for the refusal.
void offer_to(Collective& op, Topic topic, std::size_t worker, std::span<const OfferedBuffer> offered,
              std::uint64_t& refusal) {
  const int peer = op.group().job_rank(op.group().local()[worker]);
  transport::Bytes message;
  message.reserve(256 * offered.size());
  unless_refused(op, refusal, [&] {
    for (const OfferedBuffer& each : offered) {
      if (each.worker != worker) continue;
      transport::describe(peer, *each.buffer, message);
      Writer(message).put(each.role);
    }
  });
  if (refusal != 0 || op.failed()) message.clear();
  message.push_back(static_cast<std::byte>(refusal));
  transport::send(&op, peer, topic, message);
}

Task<> map_offers(Collective& op, Topic topic, const Workers& workers, std::span<const OfferedBuffer> offered,
                  RecycledVector<MappedBuffer>& mapped, std::uint64_t& refusal) {
  Group& group = op.group();
  transport::Inbox inbox(topic);
  mapped.reserve(offered.size() * group.local().size());
  for (std::size_t owner = 0; owner < group.local().size(); ++owner) {
    for (const OfferedBuffer& each : group.local()[owner] == group.me() ? offered : offered.first(0)) {
      if (each.worker == owner) mapped.push_back({owner, each.role, {{}, *each.buffer}});
    }
    if (group.local()[owner] == group.me() || !workers.takes_part(owner)) continue;
    const transport::ControlMessage message =
        co_await inbox.receive(op, group.job_rank(group.local()[owner]));
    refusal |= static_cast<std::uint64_t>(message.bytes.back());
    unless_refused(op, refusal, [&] {
      for (Reader in = message.body(); in.left() > 1;) {
        auto remote = transport::map_buffer(message.peer, message.tables(), in, *op.context());
        mapped.push_back({owner, in.get<BufferRole>(), std::move(remote)});
      }
    });
  }
}

}  // namespace

bool can_be_mapped(const layout::Buffer& buffer, const gpu::Context* context) {
  return std::ranges::all_of(
             buffer.runs(),
             [&](const layout::Run& run) { return run.memory.on_gpu() && run.memory.context == context; }) &&
         transport::export_kind_of(buffer) != gpu::ExportKind::none;
}

Workers::Workers(std::span<const std::uint64_t> gpus) : worker_for_(gpus.size(), absent) {
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    if (gpus[index] == 0) continue;
    const auto same_gpu =
        std::ranges::find(workers_, gpus[index], [&](std::size_t worker) { return gpus[worker]; });
    worker_for_[index] = same_gpu == workers_.end() ? workers_.emplace_back(index) : *same_gpu;
  }
}

// No kernel ever waits for another process. A lone worker knows all that an agreement would tell it.
Task<bool> exchange_buffers(Collective& op, Topic topic, const Workers& workers,
                            std::span<const OfferedBuffer> offered, const Launch& launch) {
  const std::size_t own = op.group().own_index();
  const auto mappable = [&](const OfferedBuffer& each) { return can_be_mapped(*each.buffer, op.context()); };
  std::uint64_t refusal =
      static_cast<std::uint64_t>(std::ranges::all_of(offered, mappable) ? Refusal::none : Refusal::this_time);
  co_await op.streams();
  for (const std::size_t worker : workers.all()) {
    if (worker != own && workers.takes_part(own)) offer_to(op, topic, worker, offered, refusal);
  }
  RecycledVector<MappedBuffer> mapped;
  if (workers.worker_for(own) == own) co_await map_offers(op, topic, workers, offered, mapped, refusal);
  if (workers.all().size() > 1)
    refusal = co_await transport::agree(op, op.group(), topic, refusal, op.group().local());
  gpu::Completion completion;
  if (refusal == 0 && !mapped.empty()) op.attempt([&] { launch(mapped, completion); });
  gpu::submit_streams();
  co_await op.end_of(completion);
  Task<std::uint64_t> outcome =
      workers.all().size() == 1
          ? transport::broadcast_on_node(op, op.group(), topic, workers.all().front(), refusal)
          : transport::agree(op, op.group(), topic, refusal, op.group().local());
  refusal = co_await outcome;
  if ((refusal & static_cast<std::uint64_t>(Refusal::lasting)) != 0) op.team->ipc_refusal.begin();
  co_return refusal == 0;
}

}  // namespace ferry::coll
