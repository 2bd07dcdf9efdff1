// The collectives in which many ranks want the same bytes, which should cross to a node only once.
#pragma once
#include "collective/part.hpp"

namespace ferry::collective {

team::Task<> broadcast_across_nodes(Part& part);
// For an intracommunicator whose team has levels.
team::Task<> allgather_across_nodes(Part& part);

}  // namespace ferry::collective
