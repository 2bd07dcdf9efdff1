#include "collective/blocks.hpp"

namespace ferry::collective {
namespace {

// `data_for(peer)` for every peer. A rank's own block is left out if it is in place already.
template <class DataFor>
void add_for_all(Part& part, std::vector<team::Block>& blocks, const DataFor& data_for) {
  const bool skips_own =
      !part.shape.inter && (part.call.kind == Kind::bcast || part.call.send.in_place() ||
                            (part.call.kind == Kind::scatter && part.call.receive.in_place()));
  blocks.reserve(narrow<std::size_t>(part.shape.peers));
  for (int peer = 0; peer < part.shape.peers; ++peer) {
    if (!skips_own || peer != part.shape.rank)
      add_block(part, blocks, data_for(peer), part.effort.team().member(peer));
  }
}

void add_for_neighbours(Part& part, team::Moves& moves) {
  for (const bool incoming : {false, true}) {
    const std::vector<int>& neighbours =
        incoming ? part.shape.neighbours.sources : part.shape.neighbours.destinations;
    const Side& side = incoming ? part.call.receive : part.call.send;
    const bool one_for_all = !incoming && part.call.kind == Kind::neighbor_allgather;
    for (int index = 0; index < std::ssize(neighbours); ++index) {
      const int peer = neighbours[narrow<std::size_t>(index)];
      const int label = part.effort.team().neighbour_order().label(
          index, incoming, part.call.receive.counts.varies(), part.call.timing == Timing::blocking);
      if (peer != MPI_PROC_NULL)
        add_block(part, incoming ? moves.in : moves.out, side.block(one_for_all ? 0 : index), peer, label);
    }
  }
}

}  // namespace

void add_block(Part& part, std::vector<team::Block>& blocks, const datatype::Data& data, int peer,
               int label) {
  if (data.bytes() > 0) blocks.push_back({part.effort.buffer_of(data), peer, label});
}

datatype::Data own_block(const Part& part) {
  return part.call.send.in_place() && !part.shape.inter ? part.call.receive.block(part.shape.rank)
                                                        : part.call.send.block(0);
}

MPI_Request learn_neighbour_order(const Call& call, const Shape& shape, team::Team& team) {
  return team.neighbour_order().learn(team.twin(), shape.neighbours, call.receive.counts.varies(),
                                      call.timing == Timing::blocking);
}

team::Moves moves_of(Part& part) {
  const Call& call = part.call;
  const Shape& shape = part.shape;
  const auto sent = [&](int peer) { return call.send.block(peer); };
  const auto received = [&](int peer) { return call.receive.block(peer); };
  const int root = part.effort.team().member(call.root);
  team::Moves moves;
  switch (call.kind) {
    case Kind::bcast:
      if (shape.is_root) add_for_all(part, moves.out, [&](int) { return received(0); });
      if (!shape.is_root && shape.is_leaf) add_block(part, moves.in, received(0), root);
      break;
    case Kind::gather:
      moves.senders_copy = true;
      if (shape.send_blocks > 0) add_block(part, moves.out, sent(0), root);
      if (shape.is_root) add_for_all(part, moves.in, received);
      break;
    case Kind::scatter:
      if (shape.is_root) add_for_all(part, moves.out, sent);
      if (shape.receive_blocks > 0) add_block(part, moves.in, received(0), root);
      break;
    case Kind::allgather:
      add_for_all(part, moves.out, [&](int) { return own_block(part); });
      add_for_all(part, moves.in, received);
      break;
    case Kind::alltoall:
      if (shape.send_blocks > 0) add_for_all(part, moves.out, sent);
      add_for_all(part, moves.in, received);
      break;
    default: add_for_neighbours(part, moves);
  }
  return moves;
}

}  // namespace ferry::collective
