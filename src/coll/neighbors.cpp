#include "coll/neighbors.hpp"

#include <algorithm>

namespace ferry::coll {

Neighbors::Neighbors(MPI_Comm comm) {
  int in = 0;
  int out = 0;
  PMPI_Topo_test(comm, &topology);
  if (topology == MPI_DIST_GRAPH) {
    int weighted = 0;
    PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    std::vector<int> all(narrow<std::size_t>(2 * (in + out) + 1));
    int* const weights = all.data() + in + out;
    PMPI_Dist_graph_neighbors(comm, in, all.data(), weights, out, all.data() + in, weights + in);
    sources.assign(all.data(), all.data() + in);
    destinations.assign(all.data() + in, weights);
    return;
  }
  if (topology == MPI_CART) {
    PMPI_Cartdim_get(comm, &in);
    sources.resize(2 * narrow<std::size_t>(in));
    for (std::size_t i = 0; i < sources.size(); i += 2)
      PMPI_Cart_shift(comm, narrow<int>(i / 2), 1, &sources[i], &sources[i + 1]);
  } else if (topology == MPI_GRAPH) {
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Graph_neighbors_count(comm, rank, &in);
    sources.resize(narrow<std::size_t>(in));
    if (in > 0) PMPI_Graph_neighbors(comm, rank, in, sources.data());
  }
  destinations = sources;
}

bool Neighbors::repeat() const {
  std::vector<int> ranks = sources;
  std::erase(ranks, MPI_PROC_NULL);
  std::ranges::sort(ranks);
  return std::ranges::adjacent_find(ranks) != ranks.end();
}

}  // namespace ferry::coll
