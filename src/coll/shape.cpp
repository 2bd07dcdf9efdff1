#include "coll/shape.hpp"

namespace ferry::coll {
namespace {

std::pair<int, int> blocks_looked_at(const Call& call, const Shape& shape) {
  const int at_root = shape.is_root ? shape.peers : 0;
  const int at_leaf = shape.is_leaf ? 1 : 0;
  const int unless_bystander = shape.is_root ? 1 : at_leaf;
  switch (call.kind) {
    case Kind::bcast: return {0, unless_bystander};
    case Kind::gather: return {at_leaf, at_root};
    case Kind::scatter: return {at_root, at_leaf};
    case Kind::allgather: return {1, shape.peers};
    case Kind::alltoall: return {shape.peers, shape.peers};
    case Kind::neighbor_allgather: return {1, narrow<int>(shape.neighbors.sources.size())};
    case Kind::neighbor_alltoall:
      return {narrow<int>(shape.neighbors.destinations.size()), narrow<int>(shape.neighbors.sources.size())};
    case Kind::reduce: return {at_leaf, shape.is_root ? 1 : 0};
    case Kind::reduce_scatter: return {shape.size, shape.size};
    default: return {1, 1};
  }
}

bool is_rooted(const Call& call) { return call.kind <= Kind::scatter || call.kind == Kind::reduce; }

// Whether `holds` for the count and type of each block that is used.
template <class Holds>
bool all_used_blocks(const Side& side, int blocks, const std::vector<int>& neighbors, const Holds& holds) {
  if (blocks == 0) return true;
  if (side.counts.missing() || side.displacements.missing()) return false;
  for (int block = 0; block < (side.counts.varies() ? blocks : 1); ++block) {
    const bool unused = side.counts[block] == 0 || (side.counts.varies() && !neighbors.empty() &&
                                                    neighbors[narrow<std::size_t>(block)] == MPI_PROC_NULL);
    if (!unused && !holds(datatype::Data{nullptr, side.counts[block], side.type_of(block)})) return false;
  }
  return true;
}

template <class Holds>
bool all_used_blocks(const Call& call, const Shape& shape, const Holds& holds) {
  return all_used_blocks(call.send, shape.send_blocks, shape.neighbors.destinations, holds) &&
         all_used_blocks(call.receive, shape.receive_blocks, shape.neighbors.sources, holds);
}

bool uses_in_place_rightly(const Call& call, const Shape& shape) {
  if (!call.send.in_place() && !call.receive.in_place()) return true;
  const auto [send_blocks, receive_blocks] = blocks_looked_at(call, shape);
  const auto has_data = [](const Side& side) { return side.counts.varies() || side.counts[0] != 0; };
  const bool send = send_blocks > 0 && call.send.in_place() && has_data(call.send);
  const bool receive = receive_blocks > 0 && call.receive.in_place() && has_data(call.receive);
  if (!send && !receive) return true;
  if (shape.inter || call.among_neighbors() || call.kind == Kind::reduce_local ||
      (is_rooted(call) && !shape.is_root))
    return false;
  return call.kind == Kind::scatter ? !send : !receive;
}

}  // namespace

Shape::Shape(const Call& call) {
  // A program that has only sessions has no MPI_COMM_SELF to ask about.
  if (call.kind != Kind::reduce_local) static_cast<Place&>(*this) = Communicator::of(call.comm).place();
  is_root = call.root == (inter ? MPI_ROOT : rank);
  is_leaf = !inter || (call.root != MPI_ROOT && call.root != MPI_PROC_NULL);
  if (call.among_neighbors()) neighbors = Neighbors(call.comm);
  std::tie(send_blocks, receive_blocks) = blocks_looked_at(call, *this);
  if (call.send.in_place()) send_blocks = 0;
  if (call.receive.in_place()) receive_blocks = 0;
}

bool well_formed(const Call& call, const Shape& shape) {
  if (is_rooted(call) && shape.is_leaf && (call.root < 0 || call.root >= shape.peers)) return false;
  if (call.among_neighbors() && shape.neighbors.topology == MPI_UNDEFINED) return false;
  if ((call.kind == Kind::scan || call.kind == Kind::exscan) && shape.inter) return false;
  const bool computes = call.reduces() && shape.send_blocks + shape.receive_blocks > 0;
  if (computes && (call.op == MPI_OP_NULL || call.op == MPI_Op{})) return false;
  return uses_in_place_rightly(call, shape) &&
         all_used_blocks(call, shape, [](const datatype::Data& data) { return data.valid(); });
}

void analyse_types(const Call& call, const Shape& shape) {
  all_used_blocks(call, shape, [](const datatype::Data& data) {
    datatype::analysis_of(data.type);
    return true;
  });
}

std::optional<std::size_t> common_bytes(const Call& call, const Shape& shape) {
  if (shape.inter || call.among_neighbors()) return std::nullopt;
  const bool varies = call.send.counts.varies() || call.receive.counts.varies();
  if (varies && call.kind != Kind::allgather && !call.reduces()) return std::nullopt;
  const Side& side = shape.receive_blocks > 0 ? call.receive : call.send;
  MPI_Count count = side.counts[0];
  for (int block = 1; (varies || call.kind == Kind::reduce_scatter) && block < shape.size; ++block)
    count += side.counts[block];
  return datatype::Data{nullptr, count, side.type}.bytes();
}

}  // namespace ferry::coll
