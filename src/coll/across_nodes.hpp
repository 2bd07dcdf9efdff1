// The collectives in which many ranks want the same bytes, which should cross to a node only once.
#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

Task<> broadcast_across_nodes(Collective& op);
// For an intracommunicator whose group has levels.
Task<> allgather_across_nodes(Collective& op);

}  // namespace ferry::coll
