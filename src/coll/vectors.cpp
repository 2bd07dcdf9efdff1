#include "coll/vectors.hpp"

namespace ferry::coll {
namespace {

std::size_t elements_before(const Call& call, int rank) {
  if (!call.receive.counts.varies()) return narrow<std::size_t>(call.receive.counts[0] * rank);
  MPI_Count sum = 0;
  for (int block = 0; block < rank; ++block) sum += call.receive.counts[block];
  return narrow<std::size_t>(sum);
}

}  // namespace

layout::Buffer Vectors::slice(const layout::Buffer& buffer, const Range& range) const {
  if (range.empty() || buffer.bytes() == 0) return {};
  return buffer.part(range.first * type->layout.bytes(), type->times(narrow<std::int64_t>(range.size())),
                     layout::checked_product(range.first, type->extent));
}

Range share_of(const Collective& op, int rank, std::size_t count) {
  const Call& call = op.call;
  if (call.kind == Kind::reduce_scatter)
    return {elements_before(call, rank), elements_before(call, rank + 1)};
  const bool is_root = call.root == (op.shape.inter ? MPI_ROOT : rank);
  const bool receives = call.kind == Kind::reduce ? is_root : call.kind != Kind::exscan || rank > 0;
  return {0, receives ? count : 0};
}

Vectors vectors_of(Collective& op) {
  const Call& call = op.call;
  Vectors vectors;
  vectors.type = &datatype::analysis_of(MPI_INT);
  if (op.shape.send_blocks + op.shape.receive_blocks == 0) return vectors;
  MPI_Datatype type = call.receive.type;
  op.catching([&] { vectors.type = &datatype::analysis_of(type); });
  vectors.count = elements_before(call, call.kind == Kind::reduce_scatter ? op.shape.size : 1);
  vectors.share = share_of(op, op.shape.rank, vectors.count);
  if (call.kind != Kind::reduce || op.shape.is_leaf)
    vectors.input = op.buffer_of(
        {(call.send.in_place() ? call.receive : call.send).pointer, narrow<MPI_Count>(vectors.count), type});
  vectors.output = op.buffer_of({call.receive.pointer, narrow<MPI_Count>(vectors.share.size()), type});
  return vectors;
}

bool kernel_can_reduce(const layout::Buffer& buffer, const datatype::Analysis& type) {
  const auto alignment = std::min<Address>(narrow<Address>(type.extent), sizeof(double));
  return buffer.runs().size() == 1 && buffer.all_on_gpu() && buffer.runs().front().base % alignment == 0;
}

}  // namespace ferry::coll
