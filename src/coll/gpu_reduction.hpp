#pragma once
#include "coll/vectors.hpp"

namespace ferry::coll {

// Reduces with one kernel on each GPU of a node, and along trees between nodes. Every member calls it.
// Returns false, with nothing written and the reason in the operation, if the whole call is better left to
// trees.
Task<bool> reduce_on_gpus(Collective& op, const Vectors& vectors);

}  // namespace ferry::coll
