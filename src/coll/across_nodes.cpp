#include "coll/across_nodes.hpp"

#include "coll/blocks.hpp"
#include "coll/tree.hpp"
#include "compat/gpu_aware_mpi.hpp"
#include "staging/chunk_pipeline.hpp"

namespace ferry::coll {
namespace {

// The root gives each chunk to another of the receivers, which passes it down a tree.
struct Broadcast {
  int root;
  Members receivers;
  layout::Buffer buffer;
};

Task<> broadcast_chunk(Collective& op, const Broadcast& all, staging::Chunk& chunk) {
  const Topic topic = strand(op.topic(), Strand::chunks, chunk.index);
  const bool is_root = all.root == op.group().me();
  const bool on_gpu =
      engine().job.agreed().native != 0 && all.buffer.all_on_gpu() && compat::host_mpi_may_use(op.context());
  staging::Block block = co_await chunk.take(
      op, chunk.size, op.context(), on_gpu ? staging::Chunk::From::device : staging::Chunk::From::host);
  layout::Buffer staged;
  op.attempt([&] { staged = block.view(chunk.size); });
  const layout::Place user{all.buffer, chunk.position};
  const layout::Place own{staged};
  const int first = all.receivers.place_for_chunk(chunk.index);
  Moves moves;
  if (is_root) {
    co_await op.copy(user, own, chunk.size);
    moves.out.push_back({staged, all.receivers.at(first)});
  } else {
    Tree tree(all.receivers, first);
    if (tree.parent < 0) tree.parent = all.root;
    co_await pass_down(op, topic, tree, staged, moves);
  }
  gpu::Completion upload;
  if (!is_root) op.start_copy(own, user, chunk.size, upload);
  co_await move_in_pairs(op, topic, moves);
  co_await op.end_of(upload);
}

// Adds the moves that give every member on the node what one of them has.
void add_spread(Collective& op, Moves& moves, const datatype::Data& data, int holder, int label) {
  if (holder != op.group().me()) return add_block(op, moves.in, data, holder, label);
  for (const int member : op.group().local()) {
    if (member != holder) add_block(op, moves.out, data, member, label);
  }
}

Task<> spread_on_node(Collective& op, int holder) {
  Moves moves;
  add_spread(op, moves, op.call.receive.block(0), holder, 0);
  co_await move_blocks(op, op.topic(), moves);
}

// The member of a node that takes in an outsider's block.
int counterpart(const std::vector<int>& node, int outsider) {
  return node[narrow<std::size_t>(outsider) % node.size()];
}

}  // namespace

Task<> broadcast_across_nodes(Collective& op) {
  if (op.shape.receive_blocks == 0) co_return;
  Group& group = op.group();
  const datatype::Data data = op.call.receive.block(0);
  const bool by_levels = !op.shape.inter && group.has_levels();
  Broadcast all{op.shape.is_root ? group.me() : group.member(op.call.root), own_group(op),
                op.buffer_of(data)};
  if (by_levels) all.receivers = Members::listed(group.leaders(), group.me());
  if (!op.shape.inter) all.receivers = all.receivers.without(by_levels ? group.node_of(all.root) : all.root);
  if (op.shape.inter && op.shape.is_root) all.receivers = remote_group(op);

  co_await op.streams();
  const bool on_roots_node = by_levels && group.local_index(all.root);
  if (on_roots_node) co_await spread_on_node(op, all.root);
  if (op.shape.is_root || all.receivers.own >= 0) {
    Task<> chunks =
        staging::pipeline({data.bytes(), chunk_bytes_for(data.bytes()), tuning::collective_chunks},
                          [&](staging::Chunk& chunk) { return broadcast_chunk(op, all, chunk); });
    co_await chunks;
  }
  if (by_levels && !on_roots_node) co_await spread_on_node(op, group.local().front());
  op.took(engine().job.agreed().native != 0 ? Route::native : Route::staged,
          "the ranks are on several nodes");
  if (by_levels) op.took(Route::levels, "to one rank of each node, and from there to the rest");
}

Task<> allgather_across_nodes(Collective& op) {
  Group& group = op.group();
  Moves first;
  Moves second;
  for (const std::vector<int>& node : group.nodes()) {
    if (node != group.local()) add_block(op, first.out, own_block(op), counterpart(node, group.me()));
  }
  for (int member = 0; member < group.size(); ++member) {
    const datatype::Data block = op.call.receive.block(member);
    if (!group.local_index(member)) {
      if (counterpart(group.local(), member) == group.me()) add_block(op, first.in, block, member);
      add_spread(op, second, block, counterpart(group.local(), member), member);
    } else if (member != group.me() || !op.call.send.in_place()) {
      add_block(op, first.out, own_block(op), member);
      add_block(op, first.in, block, member);
    }
  }
  co_await move_blocks(op, op.topic(), first);
  co_await move_blocks(op, op.topic(), second);
  op.took(Route::levels, "each block goes to one rank of each node, and from there to the rest");
}

}  // namespace ferry::coll
