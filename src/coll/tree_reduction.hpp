// A reduction on host copies of one chunk after another, which are combined in rank order.
// It serves any memory, type and operation, and needs no agreement.
#pragma once
#include "coll/tree.hpp"
#include "coll/vectors.hpp"

namespace ferry::coll {

struct TreeReduction {
  Members members;
  Kind kind;
  int root;  // a place among them; on an intercommunicator, as the call has it
  Vectors vectors;
  Range range;
};

// `reduction` must outlive the task.
Task<> reduce_along_trees(Collective& op, Topic topic, const TreeReduction& reduction);

}  // namespace ferry::coll
