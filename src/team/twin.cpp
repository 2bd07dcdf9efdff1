#include "team/twin.hpp"

#include <vector>

namespace ferry::team {
namespace {

// Never null, which MPIs refuse even for no entries.
std::vector<int> room_for(int count) { return std::vector<int>(narrow<std::size_t>(count) + 1); }

struct Grid {
  explicit Grid(MPI_Comm comm) {
    PMPI_Cartdim_get(comm, &dimensions);
    sizes = periodic = room_for(dimensions);
    PMPI_Cart_get(comm, dimensions, sizes.data(), periodic.data(), room_for(dimensions).data());
  }
  int dimensions = 0;
  std::vector<int> sizes, periodic;
};

int copy_graph(MPI_Comm comm, MPI_Comm* twin) {
  int nodes = 0;
  int edges = 0;
  PMPI_Graphdims_get(comm, &nodes, &edges);
  std::vector<int> index = room_for(nodes);
  std::vector<int> ends = room_for(edges);
  PMPI_Graph_get(comm, nodes, edges, index.data(), ends.data());
  return PMPI_Graph_create(comm, nodes, index.data(), ends.data(), 0, twin);
}

int copy_distributed_graph(MPI_Comm comm, MPI_Comm* twin) {
  int in = 0;
  int out = 0;
  int weighted = 0;
  PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
  std::vector<int> sources = room_for(in);
  std::vector<int> destinations = room_for(out);
  std::vector<int> weights = room_for(in + out);
  PMPI_Dist_graph_neighbors(comm, in, sources.data(), weights.data(), out, destinations.data(),
                            weights.data() + in);
  return PMPI_Dist_graph_create_adjacent(comm, in, sources.data(), weights.data(), out, destinations.data(),
                                         weights.data() + in, MPI_INFO_NULL, 0, twin);
}

int topology_of(MPI_Comm comm) {
  int topology = MPI_UNDEFINED;
  PMPI_Topo_test(comm, &topology);
  return topology;
}

}  // namespace

OwnedComm::OwnedComm(MPI_Comm comm) : comm_(comm) {
  if (comm != MPI_COMM_NULL) PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

OwnedComm::~OwnedComm() {
  if (comm_ != MPI_COMM_NULL) PMPI_Comm_free(&comm_);
}

OwnedComm twin_of(MPI_Comm comm) {
  MPI_Comm twin = MPI_COMM_NULL;
  const int topology = topology_of(comm);
  if (topology == MPI_CART) {
    const Grid grid(comm);
    pass_on(PMPI_Cart_create(comm, grid.dimensions, grid.sizes.data(), grid.periodic.data(), 0, &twin));
  } else if (topology == MPI_GRAPH) {
    pass_on(copy_graph(comm, &twin));
  } else {
    pass_on(topology == MPI_DIST_GRAPH ? copy_distributed_graph(comm, &twin)
                                       : PMPI_Comm_split(comm, 0, 0, &twin));
  }
  return OwnedComm(twin);
}

}  // namespace ferry::team
