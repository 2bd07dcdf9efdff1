#include "collective/usage.hpp"

#include <algorithm>

#include "gpu/platform.hpp"

namespace ferry::collective {
namespace {

enum class Access { read, write, both, none };

struct Group {
  explicit Group(const Call& call) {
    int flag = 0;
    pass_on(PMPI_Comm_test_inter(call.comm, &flag));
    inter = flag != 0;
    PMPI_Comm_rank(call.comm, &rank);
    PMPI_Comm_size(call.comm, &size);
    peers = size;
    if (inter) PMPI_Comm_remote_size(call.comm, &peers);
    is_root = call.root == (inter ? MPI_ROOT : rank);
    is_leaf = !inter || (call.root != MPI_ROOT && call.root != MPI_PROC_NULL);
  }

  bool inter = false;
  int rank = 0, size = 0, peers = 0;
  bool is_root = false;
  bool is_leaf = false;  // it gives to or takes from the root, which on one group the root does too
};

struct Neighbours {
  std::vector<int> in, out;
};

Neighbours neighbours_of(MPI_Comm comm, int rank) {
  int topology = MPI_UNDEFINED;
  int in = 0;
  int out = 0;
  int weighted = 0;
  PMPI_Topo_test(comm, &topology);
  if (topology == MPI_CART) PMPI_Cartdim_get(comm, &in);
  if (topology == MPI_GRAPH) PMPI_Graph_neighbors_count(comm, rank, &in);
  if (topology == MPI_DIST_GRAPH) PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
  Neighbours n{std::vector<int>(narrow<std::size_t>(topology == MPI_CART ? 2 * in : in)),
               std::vector<int>(narrow<std::size_t>(out))};
  if (topology == MPI_DIST_GRAPH) {
    std::vector<int> weights(n.in.size() + n.out.size() + 1);
    PMPI_Dist_graph_neighbors(comm, in, n.in.data(), weights.data(), out, n.out.data(),
                              &weights[n.in.size()]);
    return n;
  }
  for (std::size_t i = 0; topology == MPI_CART && i < n.in.size(); i += 2)
    PMPI_Cart_shift(comm, narrow<int>(i / 2), 1, &n.in[i], &n.in[i + 1]);
  n.out = n.in;
  return n;
}

// Lists the pieces of one side.
class Lister {
 public:
  Lister(const Side& side, std::vector<Piece>& pieces, int& blocks)
      : side_(side), pieces_(pieces), blocks_(blocks) {}

  void elements(MPI_Count count, Access access) { add(0, 0, count, access); }

  void block(int index, Access access) {
    if (side_.counts.missing() || side_.displacements.missing()) return;
    const MPI_Count count = side_.counts[index];
    add(index, side_.displacements.varies() ? side_.displacements[index] : index * count, count, access);
  }

  void blocks(int count, Access access) {
    blocks_ = count;
    if (!side_.displacements.varies()) return elements(count * side_.counts[0], access);
    for (int index = 0; index < count; ++index) block(index, access);
  }

  // The block of a neighbour that is MPI_PROC_NULL is not touched.
  void blocks_of(const std::vector<int>& neighbours, Access access) {
    blocks_ = narrow<int>(neighbours.size());
    for (int index = 0; index < blocks_; ++index) {
      if (neighbours[narrow<std::size_t>(index)] != MPI_PROC_NULL) block(index, access);
    }
  }

 private:
  void add(int index, MPI_Count displacement, MPI_Count count, Access access) {
    if (side_.in_place() || count <= 0) return;
    datatype::Data data{side_.pointer, count, side_.type_of(index)};
    if (!data.valid() || data.bytes() == 0) return;
    MPI_Count low = 0;
    MPI_Count unit = 1;
    if (side_.types == nullptr && displacement != 0) pass_on(PMPI_Type_get_extent_x(data.type, &low, &unit));
    data.pointer =
        pointer_to(displaced(address_of(side_.pointer), layout::checked_product(displacement, unit)));
    pieces_.push_back({data, index, displacement, access == Access::read || access == Access::both,
                       access == Access::write || access == Access::both});
  }

  const Side& side_;
  std::vector<Piece>& pieces_;
  int& blocks_;
};

void list_movement(const Call& call, const Group& group, Lister& send, Lister& receive) {
  const bool in_place = call.send.in_place();
  switch (call.kind) {
    case Kind::bcast:
      if (group.is_root || group.is_leaf) receive.blocks(1, group.is_root ? Access::read : Access::write);
      return;
    case Kind::scatter:
      if (group.is_root) send.blocks(group.peers, Access::read);
      if (group.is_leaf) receive.blocks(1, Access::write);
      return;
    case Kind::gather:
    case Kind::allgather:
      if (call.kind == Kind::allgather || group.is_leaf) send.blocks(1, Access::read);
      if (call.kind == Kind::gather && !group.is_root) return;
      receive.blocks(group.peers, Access::write);
      if (in_place) receive.block(group.rank, Access::read);
      return;
    case Kind::alltoall:
      if (!in_place) send.blocks(group.peers, Access::read);
      return receive.blocks(group.peers, in_place ? Access::both : Access::write);
    default:
      const Neighbours neighbours = neighbours_of(call.comm, group.rank);
      if (call.kind == Kind::neighbor_allgather && neighbours.out.size() > 1) {
        send.blocks(1, Access::read);
      } else {
        send.blocks_of(neighbours.out, Access::read);
      }
      return receive.blocks_of(neighbours.in, Access::write);
  }
}

void list_reduction(const Call& call, const Group& group, Lister& send, Lister& receive) {
  const Numbers& counts = call.receive.counts;
  if (counts.missing()) return;
  MPI_Count in = counts[0];
  MPI_Count out = counts[0];
  if (call.kind == Kind::reduce_scatter) {
    for (int rank = 1; rank < group.size; ++rank) in += counts[rank];
    out = counts[group.rank];
  }
  if (call.kind != Kind::reduce || group.is_leaf) send.elements(in, Access::read);
  if (call.kind == Kind::reduce && !group.is_root) return;
  if (call.send.in_place() || call.kind == Kind::reduce_local) receive.elements(in, Access::read);
  receive.elements(out, call.kind == Kind::exscan && group.rank == 0 ? Access::none : Access::write);
}

bool may_be_on_gpu(const Side& side) {
  if (side.in_place()) return false;
  if (side.displacements.varies() || !datatype::is_known_predefined(side.type)) return true;
  return gpu::kind_of(address_of(side.pointer)) == gpu::Kind::device;
}

}  // namespace

bool Usage::touches_gpu() const {
  const auto on_gpu = [](const Piece& piece) { return piece.data.touches_gpu(); };
  return std::ranges::any_of(send, on_gpu) || std::ranges::any_of(receive, on_gpu);
}

Usage usage_of(const Call& call) {
  Usage usage;
  const Group group(call);
  Lister send(call.send, usage.send, usage.send_blocks);
  Lister receive(call.receive, usage.receive, usage.receive_blocks);
  usage.alone = !group.inter && group.size == 1 && call.root == 0 && call.kind < Kind::neighbor_allgather;
  (call.reduces() ? list_reduction : list_movement)(call, group, send, receive);
  return usage;
}

bool may_touch_gpu(const Call& call) {
  return gpu::driver_in_use() && (may_be_on_gpu(call.send) || may_be_on_gpu(call.receive));
}

}  // namespace ferry::collective
