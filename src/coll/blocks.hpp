#pragma once
#include "coll/collective.hpp"
#include "coll/moves.hpp"

namespace ferry::coll {

// Adds a block that is not empty. `peer` is a member.
void add_block(Collective& op, RecycledVector<MoveEnd>& blocks, const datatype::Data& data, int peer,
               int label = 0, int block = 0);

// What a rank gives to MPI_Allgather(v), in place or not.
datatype::Data own_block(const Collective& op);

// The moves of a call that does not reduce, each from where the block is to where it belongs. For
// an all-to-all in place it gives only the incoming ones.
Moves moves_of(Collective& op);

}  // namespace ferry::coll
