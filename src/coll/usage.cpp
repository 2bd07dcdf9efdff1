#include "coll/usage.hpp"

#include <algorithm>

#include "coll/widening.hpp"
#include "gpu/platform.hpp"

namespace ferry::coll {
namespace {

enum class Access { read, write, both, none };

// Lists the pieces of one side.
class Lister {
 public:
  Lister(const Side& side, std::vector<Piece>& pieces) : side_(side), pieces_(pieces) {}

  void elements(MPI_Count count, Access access) { add(0, 0, count, access); }

  void block(int index, Access access) {
    if (side_.counts.missing() || side_.displacements.missing()) return;
    add(index, side_.displacement_of(index), side_.counts[index], access);
  }

  void blocks(int count, Access access) {
    if (!side_.displacements.varies()) return elements(count * side_.counts[0], access);
    for (int index = 0; index < count; ++index) block(index, access);
  }

  // The block of a neighbour that is MPI_PROC_NULL is not touched.
  void blocks_of(const std::vector<int>& neighbors, Access access) {
    for (int index = 0; index < std::ssize(neighbors); ++index) {
      if (neighbors[narrow<std::size_t>(index)] != MPI_PROC_NULL) block(index, access);
    }
  }

 private:
  void add(int index, MPI_Count displacement, MPI_Count count, Access access) {
    if (side_.in_place() || count <= 0) return;
    const datatype::Data unplaced{nullptr, count, side_.type_of(index)};
    if (!unplaced.valid() || unplaced.bytes() == 0) return;
    pieces_.push_back({side_.elements(unplaced.type, displacement, count), index, displacement,
                       access == Access::read || access == Access::both,
                       access == Access::write || access == Access::both});
  }

  const Side& side_;
  std::vector<Piece>& pieces_;
};

void list_movement(const Call& call, const Shape& shape, Lister& send, Lister& receive) {
  const bool in_place = call.send.in_place();
  switch (call.kind) {
    case Kind::bcast:
      if (shape.is_root || shape.is_leaf) receive.blocks(1, shape.is_root ? Access::read : Access::write);
      return;
    case Kind::scatter:
      if (shape.is_root) send.blocks(shape.peers, Access::read);
      if (shape.is_leaf) receive.blocks(1, Access::write);
      return;
    case Kind::gather:
    case Kind::allgather:
      if (call.kind == Kind::allgather || shape.is_leaf) send.blocks(1, Access::read);
      if (call.kind == Kind::gather && !shape.is_root) return;
      receive.blocks(shape.peers, Access::write);
      if (in_place) receive.block(shape.rank, Access::read);
      return;
    case Kind::alltoall:
      if (!in_place) send.blocks(shape.peers, Access::read);
      return receive.blocks(shape.peers, in_place ? Access::both : Access::write);
    default:
      if (call.kind == Kind::neighbor_allgather && shape.neighbors.destinations.size() > 1) {
        send.blocks(1, Access::read);
      } else {
        send.blocks_of(shape.neighbors.destinations, Access::read);
      }
      return receive.blocks_of(shape.neighbors.sources, Access::write);
  }
}

void list_reduction(const Call& call, const Shape& shape, Lister& send, Lister& receive) {
  const Numbers& counts = call.receive.counts;
  if (counts.missing()) return;
  MPI_Count in = counts[0];
  MPI_Count out = counts[0];
  if (call.kind == Kind::reduce_scatter) {
    for (int rank = 1; rank < shape.size; ++rank) in += counts[rank];
    out = counts[shape.rank];
  }
  if (call.kind != Kind::reduce || shape.is_leaf) send.elements(in, Access::read);
  if (call.kind == Kind::reduce && !shape.is_root) return;
  if (call.send.in_place() || call.kind == Kind::reduce_local) receive.elements(in, Access::read);
  receive.elements(out, call.kind == Kind::exscan && shape.rank == 0 ? Access::none : Access::write);
}

void take_stock(Pieces& side, Usage& usage) {
  std::size_t read = 0;
  std::size_t written = 0;
  for (const Piece& piece : side) {
    const std::size_t bytes = piece.data.bytes();
    (piece.written ? written : read) += bytes;
    usage.largest_piece = std::max(usage.largest_piece, bytes);
    side.touch_gpu = side.touch_gpu || piece.data.touches_gpu();
  }
  usage.touches_gpu = usage.touches_gpu || side.touch_gpu;
  usage.bytes = std::max({usage.bytes, read, written});
}

Usage pieces_of(const Call& call, const Shape& shape) {
  Usage usage;
  Lister send(call.send, usage.send);
  Lister receive(call.receive, usage.receive);
  (call.reduces() ? list_reduction : list_movement)(call, shape, send, receive);
  return usage;
}

// False only if that is sure. It is much quicker than listing the pieces.
bool may_be_on_gpu(const Side& side, int blocks, LazyTicks& now) try {
  if (blocks == 0) return false;
  if (gpu::was_on_gpu(address_of(side.pointer)) || !datatype::is_known_predefined(side.type_of(0)))
    return true;
  if (!side.displacements.varies())
    return gpu::kind_of_buffer(address_of(side.pointer), now) == gpu::Kind::device;
  if (side.displacements.missing() || side.counts.missing()) return true;
  MPI_Count first = INT64_MAX;
  MPI_Count last = INT64_MIN;
  for (int block = 0; block < blocks; ++block) {
    if (side.counts[block] <= 0) continue;
    if (side.types != nullptr && !datatype::is_known_predefined(side.types[block])) return true;
    first = std::min(first, side.displacements[block]);
    last = std::max(last, side.displacements[block]);
  }
  if (first > last) return false;
  const auto unit = side.types != nullptr ? 1 : static_cast<Address>(datatype::analysis_of(side.type).extent);
  const Address low = address_of(side.pointer) + static_cast<Address>(first) * unit;
  const Address high = address_of(side.pointer) + static_cast<Address>(last) * unit;
  return high - low >= gpu::address_block_bytes || gpu::kind_of_buffer(low, now) == gpu::Kind::device ||
         gpu::kind_of_buffer(high, now) == gpu::Kind::device;
} catch (const Error&) {
  return true;
}

bool may_need_ferry(const Call& call, const Shape& shape) {
  if (half_reduced(call)) return true;
  if (!gpu::driver_in_use() || is_host_only(call.comm)) return false;
  LazyTicks now;
  // The block of a neighbour that is MPI_PROC_NULL may lie anywhere.
  return std::ranges::count(shape.neighbors.sources, MPI_PROC_NULL) > 0 ||
         may_be_on_gpu(call.send, shape.send_blocks, now) ||
         may_be_on_gpu(call.receive, shape.receive_blocks, now);
}

}  // namespace

bool has_no_data(const Call& call, const Shape& shape) {
  const Usage usage = pieces_of(call, shape);
  return usage.send.empty() && usage.receive.empty();
}

bool uses_null_buffer(const Call& call, const Shape& shape) {
  if ((shape.send_blocks == 0 || call.send.pointer != nullptr) &&
      (shape.receive_blocks == 0 || call.receive.pointer != nullptr))
    return false;
  const Usage usage = pieces_of(call, shape);
  const auto is_null = [](const Piece& piece) {
    return (piece.read || piece.written) && piece.data.pointer == nullptr &&
           datatype::analysis_of(piece.data.type).layout.low() == 0;
  };
  return std::ranges::any_of(usage.send, is_null) || std::ranges::any_of(usage.receive, is_null);
}

std::optional<Usage> ferrys_usage(const Call& call, const Shape& shape) {
  if (!may_need_ferry(call, shape)) return std::nullopt;
  Usage usage = pieces_of(call, shape);
  take_stock(usage.send, usage);
  take_stock(usage.receive, usage);

  return usage.touches_gpu || half_reduced(call) ? std::optional(std::move(usage)) : std::nullopt;
}

}  // namespace ferry::coll
