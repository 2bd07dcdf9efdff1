// The kinds of pair that a job's ranks make.
#pragma once
#include <string>
#include <vector>

#include "core/mpi.hpp"

namespace ferry::tune {

enum class PairKind { taking_turns, same_gpu, peer_gpus, no_peer_access, other_node };
const char* name_of(PairKind kind);

struct Pair {
  PairKind kind;
  int first, second;
};

struct Topology {
  std::vector<Pair> pairs;  // the first of each kind that the job has
  int nodes = 1;
  std::string gpu;  // this rank's, with its driver

  bool has(PairKind kind) const;
};

// Collective. This rank uses GPU `number`, modulo how many there are.
Topology survey(bench::Mpi& mpi, int number);

}  // namespace ferry::tune
