#include "collective/movement.hpp"

#include <algorithm>

#include "collective/across_nodes.hpp"
#include "collective/blocks.hpp"
#include "team/by_nccl.hpp"
#include "team/scratch.hpp"

namespace ferry::collective {
namespace {

// The first byte of a buffer that NCCL can take as it lies, else 0.
Address start_for_nccl(Part& part, const datatype::Data& data) {
  const layout::Buffer buffer = part.effort.buffer_of(data);
  return buffer.all_on_gpu() && buffer.context() == part.effort.context() ? buffer.contiguous_start() : 0;
}

std::optional<gpu::Nccl::Call> nccl_movement(Part& part, std::size_t bytes) {
  const Call& call = part.call;
  const bool gathers = call.kind == Kind::allgather;
  const Address receive = start_for_nccl(
      part,
      {call.receive.pointer, call.receive.counts[0] * (gathers ? part.shape.size : 1), call.receive.type});
  const Address send = gathers ? start_for_nccl(part, own_block(part)) : receive;
  if (send == 0 || receive == 0 || (gathers && own_block(part).bytes() != bytes)) return std::nullopt;
  return gpu::Nccl::Call{.verb = gathers ? gpu::Nccl::Verb::allgather : gpu::Nccl::Verb::broadcast,
                         .send = send,
                         .receive = receive,
                         .count = bytes,
                         .root = call.root};
}

// A block cannot be read and overwritten at once, so a slice of each goes through scratch memory.
team::Task<> swap_in_place(Part& part) {
  constexpr std::size_t alignment = 256;
  team::Effort& effort = part.effort;
  const std::vector<team::Block> blocks = moves_of(part).in;
  const std::size_t slice = round_up(divide_up(narrow<std::size_t>(team::Effort::terms().round_bytes) / 2,
                                               narrow<std::size_t>(part.shape.size)),
                                     alignment);
  std::size_t longest = 0;
  for (const team::Block& block : blocks) longest = std::max(longest, block.buffer.bytes());
  const std::size_t pitch = round_up(std::min(slice, longest), alignment);
  team::Scratch leaving;
  team::Scratch arriving;
  for (team::Scratch* scratch : {&leaving, &arriving}) {
    if (longest > 0)
      effort.attempt([&] { *scratch = team::Scratch::near(pitch * blocks.size(), effort.context()); });
  }
  co_await effort.gate_open();
  for (std::size_t at = 0;; at += slice) {
    const std::uint64_t more = co_await effort.vote(team::Scope::team, longest > at ? 1 : 0);
    if (more == 0 || effort.failed()) break;
    team::Moves moves;
    gpu::Completion completion;
    std::vector<std::pair<layout::Buffer, const layout::Buffer*>> landings;
    for (const team::Block& block : blocks) {
      if (block.buffer.bytes() <= at) continue;
      const layout::Layout layout(std::min(slice, block.buffer.bytes() - at));
      const auto place = narrow<std::int64_t>(pitch * landings.size());
      moves.out.push_back({leaving.holding(layout, place), block.peer});
      moves.in.push_back({arriving.holding(layout, place), block.peer});
      landings.emplace_back(moves.in.back().buffer, &block.buffer);
      effort.copy({block.buffer, at}, {moves.out.back().buffer}, layout.bytes(), completion);
    }
    co_await effort.end_of(completion);
    co_await team::carry_out(effort, moves);
    for (const auto& [arrived, home] : landings)
      effort.copy({arrived}, {*home, at}, arrived.bytes(), completion);
    co_await effort.end_of(completion);
  }
}

}  // namespace

team::Task<> move_data(Part& part) {
  const Call& call = part.call;
  const team::Team& team = part.effort.team();
  const bool nccl_has_it =
      call.kind == Kind::bcast || (call.kind == Kind::allgather && !call.receive.counts.varies());
  const std::size_t bytes = common_bytes(call, part.shape).value_or(0);
  if (nccl_has_it && team::nccl_may_serve(team, bytes, call.timing == Timing::blocking)) {
    const auto by_nccl = nccl_movement(part, bytes);
    const bool served = co_await team::run_by_nccl(part.effort, by_nccl);
    if (served) co_return;
  }
  if (call.among_neighbours() && call.timing != Timing::blocking) {
    MPI_Request trial = learn_neighbour_order(call, part.shape, part.effort.team());
    co_await part.effort.end_of(trial);
  }
  if (call.kind == Kind::alltoall && call.send.in_place() && !part.shape.inter) {
    co_await swap_in_place(part);
  } else if (call.kind == Kind::bcast && !team.on_one_node()) {
    co_await broadcast_across_nodes(part);
  } else if (call.kind == Kind::allgather && team.has_levels() && !part.shape.inter) {
    co_await allgather_across_nodes(part);
  } else {
    team::Moves moves = moves_of(part);
    co_await team::carry_out(part.effort, moves);
  }
}

}  // namespace ferry::collective
