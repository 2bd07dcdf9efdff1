#pragma once
#include <vector>

#include "compat/host_mpi.hpp"

namespace ferry::coll {

// This rank's, in the order of a neighbourhood collective's blocks. Some may be MPI_PROC_NULL.
struct Neighbors {
  Neighbors() = default;
  explicit Neighbors(MPI_Comm comm);

  // Whether a rank is a neighbour twice over, as on a periodic grid less than three ranks wide.
  bool repeat() const;

  int topology = MPI_UNDEFINED;
  std::vector<int> sources, destinations;
};

}  // namespace ferry::coll
