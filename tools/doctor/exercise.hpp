// Messages, strided messages and sums of many sizes between all ranks, for `ferry doctor --every-route`.
#pragma once
#include "host.hpp"
#include "report.hpp"

namespace ferry::doctor {

// Collective. Only rank 0's `ranks` count, and only it gets findings.
Findings exercise(Mpi& mpi, const Place& place, const std::vector<RankFacts>& ranks);

}  // namespace ferry::doctor
