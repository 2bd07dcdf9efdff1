#include "team/neighbours.hpp"

#include <algorithm>
#include <numeric>

namespace ferry::team {

Neighbours::Neighbours(MPI_Comm comm) {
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

bool Neighbours::repeat() const {
  std::vector<int> ranks = sources;
  std::erase(ranks, MPI_PROC_NULL);
  std::ranges::sort(ranks);
  return std::ranges::adjacent_find(ranks) != ranks.end();
}

// Each rank sends its blocks' numbers.
MPI_Request NeighbourOrder::learn(MPI_Comm twin, const Neighbours& neighbours, bool counts_vary,
                                  bool blocking) {
  MPI_Request request = MPI_REQUEST_NULL;
  std::vector<int>& in = sent_as_.at(place_of(counts_vary, blocking));
  if (!any_repeats_ || !in.empty()) return request;
  const std::size_t room = neighbours.sources.size() + neighbours.destinations.size() + 1;
  in.resize(room);
  ones_.assign(room, 1);
  numbers_.resize(room);
  std::iota(numbers_.begin(), numbers_.end(), 0);
  const int* const out = numbers_.data();
#define FERRY_EXCHANGE(name, ...)                              \
  check_mpi(blocking ? PMPI_Neighbor_##name(__VA_ARGS__, twin) \
                     : PMPI_Ineighbor_##name(__VA_ARGS__, twin, &request))
  if (counts_vary) {
    FERRY_EXCHANGE(alltoallv, out, ones_.data(), out, MPI_INT, in.data(), ones_.data(), out, MPI_INT);
  } else {
    FERRY_EXCHANGE(alltoall, out, 1, MPI_INT, in.data(), 1, MPI_INT);
  }
#undef FERRY_EXCHANGE
  return request;
}

int NeighbourOrder::label(int block, bool incoming, bool counts_vary, bool blocking) const {
  const std::vector<int>& sent_as = sent_as_.at(place_of(counts_vary, blocking));
  if (sent_as.empty()) return 0;
  return incoming ? sent_as.at(narrow<std::size_t>(block)) : block;
}

}  // namespace ferry::team
