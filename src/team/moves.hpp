// Moves blocks of data between members.
#pragma once
#include "team/effort.hpp"

namespace ferry::team {

// One end of a move. The two ends name each other, and have the same label.
struct Block {
  layout::Buffer buffer;
  int peer = 0;
  int label = 0;
};

struct Moves {
  std::vector<Block> out, in;
  // Which end's GPU copies. Many into one buffer go faster if each sender's does.
  bool senders_copy = false;
};

// Every mate calls it, and every member that a block names. Moves between mates that can show
// their GPU buffers take one launch on each GPU; the rest go in pairs. It uses `moves` up.
Task<> carry_out(Effort& effort, Moves& moves);

// Each move is a message of its own, on whichever route suits it. Only the two ends take part.
Task<> move_in_pairs(Effort& effort, Moves& moves);

}  // namespace ferry::team
