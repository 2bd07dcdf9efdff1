#pragma once
#include "collective/part.hpp"
#include "team/moves.hpp"

namespace ferry::collective {

// Adds a block that is not empty. `peer` is a member of the team.
void add_block(Part& part, std::vector<team::Block>& blocks, const datatype::Data& data, int peer,
               int label = 0);

// What a rank gives to MPI_Allgather(v), in place or not.
datatype::Data own_block(const Part& part);

// Before `moves_of` a neighbourhood call: for a blocking one, without the lock. See NeighbourOrder.
MPI_Request learn_neighbour_order(const Call& call, const Shape& shape, team::Team& team);

// The moves of a call that does not reduce, each from where the block is to where it belongs. For
// an all-to-all in place it gives only the incoming ones.
team::Moves moves_of(Part& part);

}  // namespace ferry::collective
