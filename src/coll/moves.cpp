#include "coll/moves.hpp"

#include "coll/buffer_exchange.hpp"
#include "gpu/context.hpp"
#include "support/settings.hpp"
#include "transport/agreement.hpp"

namespace ferry::coll {
namespace {

// The GPU that this rank's blocks for its node lie on, if all of them can be mapped; else 0.
std::uint64_t gpu_to_offer(const Collective& op, const Moves& moves) {
  if (op.context() == nullptr || op.failed() || op.team->ipc_refusal.lasts() || !settings().allow_ipc)
    return 0;
  const auto fits = [&](const MoveEnd& end) {
    return !op.group().local_index(end.peer) || can_be_mapped(end.buffer, op.context());
  };
  return std::ranges::all_of(moves.out, fits) && std::ranges::all_of(moves.in, fits) ? op.context()->gpu()
                                                                                     : 0;
}

// The other end's local index, if both ends take part.
std::optional<std::size_t> direct_partner(Group& group, const Workers& workers, const MoveEnd& end) {
  const auto other = group.local_index(end.peer);
  return other && workers.takes_part(*other) && workers.takes_part(group.own_index()) ? other : std::nullopt;
}

// A role gives the other end's local index, and the label.
RecycledVector<OfferedBuffer> buffers_to_offer(Group& group, const Workers& workers, const Moves& moves) {
  RecycledVector<OfferedBuffer> offered;
  offered.reserve(moves.out.size() + moves.in.size());
  for (const bool incoming : {false, true}) {
    for (const MoveEnd& end : incoming ? moves.in : moves.out) {
      const auto other = direct_partner(group, workers, end);
      if (!other) continue;
      offered.push_back({{incoming, *other, narrow<std::uint64_t>(end.label)},
                         &end.buffer,
                         workers.worker_for(incoming == moves.senders_copy ? *other : group.own_index())});
    }
  }
  return offered;
}

std::optional<gpu::BlockCopy> as_block_copy(const layout::Buffer& from, const layout::Buffer& to) {
  const gpu::BlockCopy copy{from.contiguous_start(), to.contiguous_start(), from.bytes()};
  return copy.from != 0 && copy.to != 0 && copy.aligned() ? std::optional(copy) : std::nullopt;
}

void launch_copies(const RecycledVector<MappedBuffer>& mapped, gpu::Context& context,
                   gpu::Completion& completion) {
  const auto move_of = [](const MappedBuffer& each) {
    const BufferRole& role = each.role;
    return role.is_output != 0 ? std::array{role.first, each.owner, role.second}
                               : std::array{each.owner, role.first, role.second};
  };
  RecycledVector<const MappedBuffer*> order(mapped.size());
  std::ranges::transform(mapped, order.begin(), [](const MappedBuffer& each) { return &each; });
  std::ranges::sort(
      order, {}, [&](const MappedBuffer* each) { return std::pair(move_of(*each), each->role.is_output); });
  gpu::BatchedStream& stream = context.stream(gpu::Traffic::on_device);
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (order[i]->role.is_output != 0) continue;
    const layout::Buffer& from = order[i]->remote.buffer;
    if (i + 1 == order.size() || move_of(*order[i + 1]) != move_of(*order[i]) ||
        order[i + 1]->remote.buffer.bytes() < from.bytes())
      throw Error(Fault::truncated, "a block is longer than its buffer");
    const layout::Buffer& to = order[i + 1]->remote.buffer;
    const bool kernel_wins = order.size() > 2 || from.bytes() <= tuning::largest_lone_block_for_kernel;
    if (const auto block = as_block_copy(from, to); block && kernel_wins && context.kernels().available()) {
      completion.add(stream, stream.add(*block));
    } else {
      layout::copy({from}, {to}, from.bytes(), completion);
    }
  }
}

// Makes the moves that it can, and takes them off the lists.
Task<> move_directly(Collective& op, Topic topic, Moves& moves) {
  if (moves.gpus.empty())
    moves.gpus =
        co_await transport::allgather_on_node(op, op.group(), topic, gpu_to_offer(op, moves), &op.dependency);
  const Workers workers(moves.gpus);
  if (workers.all().empty()) co_return;
  const RecycledVector<OfferedBuffer> offered = buffers_to_offer(op.group(), workers, moves);
  const Launch launch = [&op](auto& mapped, gpu::Completion& completion) {
    launch_copies(mapped, *op.context(), completion);
  };
  const bool moved = co_await exchange_buffers(op, topic, workers, offered, launch);
  const bool all_moved = offered.size() == moves.out.size() + moves.in.size();
  for (RecycledVector<MoveEnd>* ends : {&moves.out, &moves.in}) {
    std::erase_if(*ends, [&](const MoveEnd& end) {
      return moved && (all_moved || direct_partner(op.group(), workers, end));
    });
  }
}

}  // namespace

Task<> move_blocks(Collective& op, Topic topic, Moves& moves) {
  Group& group = op.group();
  if (group.local().size() > 1) co_await move_directly(op, topic, moves);
  op.took(Route::ipc, "one launch on each GPU, from buffer to buffer");
  if (moves.out.empty() && moves.in.empty()) co_return;
  op.took(Route::pairwise,
          group.on_one_node() ? "some buffers cannot be mapped by a peer" : "the ranks are on several nodes");
  if (group.size() == 1) op.took(Route::self, "the rank is its own neighbour");
  co_await move_in_pairs(op, topic, moves);
}

}  // namespace ferry::coll
