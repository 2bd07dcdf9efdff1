#include "coll/blocks.hpp"

namespace ferry::coll {
namespace {

// `data_for(peer)` for every peer. A rank's own block is left out if it is in place already.
template <class DataFor>
void add_for_all(Collective& op, RecycledVector<MoveEnd>& blocks, const DataFor& data_for) {
  const bool skips_own = !op.shape.inter && (op.call.kind == Kind::bcast || op.call.send.in_place() ||
                                             (op.call.kind == Kind::scatter && op.call.receive.in_place()));
  blocks.reserve(narrow<std::size_t>(op.shape.peers));
  for (int peer = 0; peer < op.shape.peers; ++peer) {
    if (!skips_own || peer != op.shape.rank) add_block(op, blocks, data_for(peer), op.group().member(peer));
  }
}

void add_for_neighbors(Collective& op, Moves& moves) {
  for (const bool incoming : {false, true}) {
    const std::vector<int>& neighbors =
        incoming ? op.shape.neighbors.sources : op.shape.neighbors.destinations;
    const Side& side = incoming ? op.call.receive : op.call.send;
    const bool one_for_all = !incoming && op.call.kind == Kind::neighbor_allgather;
    for (int index = 0; index < std::ssize(neighbors); ++index) {
      const int peer = neighbors[narrow<std::size_t>(index)];
      const int label = op.team ? op.team->neighbor_order.label(index, incoming, form_of(op.call)) : 0;
      if (peer != MPI_PROC_NULL)
        add_block(op, incoming ? moves.in : moves.out, side.block(one_for_all ? 0 : index), peer, label,
                  index);
    }
  }
}

}  // namespace

void add_block(Collective& op, RecycledVector<MoveEnd>& blocks, const datatype::Data& data, int peer,
               int label, int block) {
  if (data.bytes() > 0) blocks.push_back({op.buffer_of(data), peer, label, block});
}

datatype::Data own_block(const Collective& op) {
  return op.call.send.in_place() && !op.shape.inter ? op.call.receive.block(op.shape.rank)
                                                    : op.call.send.block(0);
}

Moves moves_of(Collective& op) {
  const Call& call = op.call;
  const Shape& shape = op.shape;
  const auto sent = [&](int peer) { return call.send.block(peer); };
  const auto received = [&](int peer) { return call.receive.block(peer); };
  const int root = op.group().member(call.root);
  Moves moves;
  switch (call.kind) {
    case Kind::bcast:
      if (shape.is_root) add_for_all(op, moves.out, [&](int) { return received(0); });
      if (!shape.is_root && shape.is_leaf) add_block(op, moves.in, received(0), root);
      break;
    case Kind::gather:
      moves.senders_copy = true;
      if (shape.send_blocks > 0) add_block(op, moves.out, sent(0), root);
      if (shape.is_root) add_for_all(op, moves.in, received);
      break;
    case Kind::scatter:
      if (shape.is_root) add_for_all(op, moves.out, sent);
      if (shape.receive_blocks > 0) add_block(op, moves.in, received(0), root);
      break;
    case Kind::allgather:
      add_for_all(op, moves.out, [&](int) { return own_block(op); });
      add_for_all(op, moves.in, received);
      break;
    case Kind::alltoall:
      if (shape.send_blocks > 0) add_for_all(op, moves.out, sent);
      add_for_all(op, moves.in, received);
      break;
    default: add_for_neighbors(op, moves);
  }
  return moves;
}

}  // namespace ferry::coll
