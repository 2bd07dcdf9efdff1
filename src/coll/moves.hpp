// Moves blocks of data between members.
#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// One end of a move. The two ends name each other, and have the same label, which no other move between
// them has.
struct MoveEnd {
  layout::Buffer buffer;
  int peer = 0;
  int label = 0;
  int block = 0;  // of a neighbourhood call
};

struct Moves {
  RecycledVector<MoveEnd> out, in;
  // Which end's GPU copies. Many into one buffer go faster if each sender's does.
  bool senders_copy = false;
  RecycledVector<std::uint64_t> gpus;  // of the members on the node, unless they have yet to tell each other
};

// Every member on the node calls it, and every member that a move names. Moves on the node whose buffers can
// be mapped take one launch on each GPU; the rest go in pairs. It uses `moves` up.
Task<> move_blocks(Collective& op, Topic topic, Moves& moves);

// Each move is a message of its own, on whichever route suits it. Only the two ends take part.
Task<> move_in_pairs(Collective& op, Topic topic, Moves& moves);

}  // namespace ferry::coll
