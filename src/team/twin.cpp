#include "team/twin.hpp"

#include <numeric>
#include <vector>

namespace ferry::team {
namespace {

using Form = GridOrder::Form;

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

// Each rank sends its block's number, and this returns what arrives.
std::vector<int> try_form(MPI_Comm comm, int blocks, Form form, bool blocking) {
  std::vector<int> out = room_for(blocks);
  std::vector<int> in = out;
  std::iota(out.begin(), out.end(), 0);
  const std::vector<int> ones(out.size(), 1);
  const std::vector<MPI_Datatype> types(out.size(), MPI_INT);
  std::vector<MPI_Aint> offsets(out.begin(), out.end());
  for (MPI_Aint& offset : offsets) offset *= MPI_Aint{sizeof(int)};
  MPI_Request request = MPI_REQUEST_NULL;
#define FERRY_EXCHANGE(name, ...)                              \
  check_mpi(blocking ? PMPI_Neighbor_##name(__VA_ARGS__, comm) \
                     : PMPI_Ineighbor_##name(__VA_ARGS__, comm, &request))
  if (form == Form::even) {
    FERRY_EXCHANGE(alltoall, out.data(), 1, MPI_INT, in.data(), 1, MPI_INT);
  } else if (form == Form::v) {
    FERRY_EXCHANGE(alltoallv, out.data(), ones.data(), out.data(), MPI_INT, in.data(), ones.data(),
                   out.data(), MPI_INT);
  } else {
    FERRY_EXCHANGE(alltoallw, out.data(), ones.data(), offsets.data(), types.data(), in.data(), ones.data(),
                   offsets.data(), types.data());
  }
#undef FERRY_EXCHANGE
  check_mpi(PMPI_Wait(&request, MPI_STATUS_IGNORE));
  return in;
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

GridOrder::GridOrder(MPI_Comm twin) {
  if (topology_of(twin) != MPI_CART) return;
  const Grid grid(twin);
  bool is_narrow = false;
  for (std::size_t axis = 0; std::cmp_less(axis, grid.dimensions); ++axis)
    is_narrow |= grid.periodic[axis] != 0 && grid.sizes[axis] <= 2;
  if (!is_narrow) return;
  for (const Form form : {Form::even, Form::v, Form::w}) {
    for (const bool blocking : {false, true})
      found_.at(place_of(form, blocking)) = try_form(twin, 2 * grid.dimensions, form, blocking);
  }
}

int GridOrder::sent_as(int block, Form form, bool blocking) const {
  const std::vector<int>& found = found_.at(place_of(form, blocking));
  return found.empty() ? block ^ 1 : found.at(narrow<std::size_t>(block));
}

}  // namespace ferry::team
