#include "team/neighbours.hpp"

#include <algorithm>
#include <numeric>

namespace ferry::team {
namespace {

// Each rank sends its blocks' numbers, and this returns what arrives.
std::vector<int> try_form(MPI_Comm comm, const Neighbours& neighbours, bool counts_vary, bool blocking) {
  std::vector<int> out(neighbours.sources.size() + neighbours.destinations.size() + 1);
  std::vector<int> in(out.size());
  std::iota(out.begin(), out.end(), 0);
  const std::vector<int> ones(out.size(), 1);
  MPI_Request request = MPI_REQUEST_NULL;
#define FERRY_EXCHANGE(name, ...)                              \
  check_mpi(blocking ? PMPI_Neighbor_##name(__VA_ARGS__, comm) \
                     : PMPI_Ineighbor_##name(__VA_ARGS__, comm, &request))
  if (counts_vary) {
    FERRY_EXCHANGE(alltoallv, out.data(), ones.data(), out.data(), MPI_INT, in.data(), ones.data(),
                   out.data(), MPI_INT);
  } else {
    FERRY_EXCHANGE(alltoall, out.data(), 1, MPI_INT, in.data(), 1, MPI_INT);
  }
#undef FERRY_EXCHANGE
  check_mpi(PMPI_Wait(&request, MPI_STATUS_IGNORE));
  return in;
}

}  // namespace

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

NeighbourOrder::NeighbourOrder(MPI_Comm twin, const Neighbours& neighbours) {
  for (const bool counts_vary : {false, true}) {
    for (const bool blocking : {false, true})
      sent_as_.at(place_of(counts_vary, blocking)) = try_form(twin, neighbours, counts_vary, blocking);
  }
}

int NeighbourOrder::label(int block, bool incoming, bool counts_vary, bool blocking) const {
  const std::vector<int>& sent_as = sent_as_.at(place_of(counts_vary, blocking));
  if (sent_as.empty()) return 0;
  return incoming ? sent_as.at(narrow<std::size_t>(block)) : block;
}

}  // namespace ferry::team
