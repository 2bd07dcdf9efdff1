#include "coll/movement.hpp"

#include "coll/across_nodes.hpp"
#include "coll/blocks.hpp"
#include "staging/chunk_pipeline.hpp"
#include "transport/agreement.hpp"

namespace ferry::coll {
namespace {

constexpr std::size_t slice_alignment = 256;
constexpr std::uint64_t failed_already = std::uint64_t{1} << 63U;  // and so does not know its blocks

// A block cannot be read and overwritten at once, so a slice of each goes through scratch memory.
Task<> swap_slices(Collective& op, const RecycledVector<MoveEnd>& blocks, std::size_t at, std::size_t slice) {
  Moves moves;
  std::vector<std::pair<layout::Buffer, const layout::Buffer*>> arrivals;
  staging::Block leaving;
  staging::Block arriving;
  gpu::Completion completion;
  std::size_t longest = 0;
  for (const MoveEnd& block : blocks) longest = std::max(longest, block.buffer.bytes());
  const std::size_t pitch = round_up(std::min(slice, longest), slice_alignment);
  op.attempt([&] {
    for (staging::Block* scratch : {&leaving, &arriving})
      *scratch = staging::Block::near(pitch * blocks.size(), op.context());
  });
  for (const MoveEnd& block : blocks) {
    if (block.buffer.bytes() <= at) continue;
    const layout::Layout layout(std::min(slice, block.buffer.bytes() - at));
    const auto place = narrow<std::int64_t>(pitch * arrivals.size());
    moves.out.push_back({{}, block.peer});
    moves.in.push_back({{}, block.peer});
    op.attempt([&] {
      moves.out.back().buffer = leaving.view(layout, place);
      moves.in.back().buffer = arriving.view(layout, place);
    });
    arrivals.emplace_back(moves.in.back().buffer, &block.buffer);
    op.start_copy({block.buffer, at}, {moves.out.back().buffer}, layout.bytes(), completion);
  }
  co_await op.end_of(completion);
  co_await move_blocks(op, op.topic(), moves);
  for (const auto& [arrived, home] : arrivals)
    op.start_copy({arrived}, {*home, at}, arrived.bytes(), completion);
  co_await op.end_of(completion);
}

// The ranks OR their numbers of slices, which gives less than twice the largest.
Task<> swap_in_place(Collective& op) {
  const RecycledVector<MoveEnd> blocks = moves_of(op).in;
  const std::size_t slice = round_up(divide_up(narrow<std::size_t>(engine().job.agreed().round_bytes) / 2,
                                               narrow<std::size_t>(op.shape.size)),
                                     slice_alignment);
  std::uint64_t slices = 0;
  for (const MoveEnd& block : blocks) slices = std::max(slices, divide_up(block.buffer.bytes(), slice));
  co_await op.streams();
  slices = co_await transport::agree(op, op.group(), op.topic(), op.failed() ? failed_already : slices);
  if ((slices & failed_already) != 0) co_return;
  Task<> all = staging::pipeline({slices * slice, slice, 1}, [&](staging::Chunk& chunk) {
    return swap_slices(op, blocks, chunk.position, slice);
  });
  co_await all;
}

}  // namespace

Task<> move_data(Collective& op) {
  const Call& call = op.call;
  if (call.kind == Kind::alltoall && call.send.in_place() && !op.shape.inter) {
    co_await swap_in_place(op);
  } else if (call.kind == Kind::bcast && !op.group().on_one_node()) {
    co_await broadcast_across_nodes(op);
  } else if (call.kind == Kind::allgather && !op.shape.inter && op.group().has_levels()) {
    co_await allgather_across_nodes(op);
  } else {
    Moves moves = moves_of(op);
    moves.gpus = std::move(op.plain_gpus);
    co_await move_blocks(op, op.topic(), moves);
  }
}

}  // namespace ferry::coll
