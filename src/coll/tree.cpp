#include "coll/tree.hpp"

#include "transport/payload.hpp"

namespace ferry::coll {

Members own_group(const Collective& op) {
  return {op.shape.size, op.shape.rank, op.group().me() - op.shape.rank};
}
Members remote_group(const Collective& op) { return {op.shape.peers, -1, op.group().member(0)}; }

// It halves the stretch that this rank is in. The other half's root has a like place there.
Tree::Tree(const Members& members, int root_place) {
  for (int first = 0, end = members.size, root = root_place; end - first > 1;) {
    const int middle = first + (end - first) / 2;
    const int other =
        root < middle ? middle + (root - first) % (end - middle) : first + (root - middle) % (middle - first);
    if (members.own == root) children.push_back(members.at(other));
    if (members.own == other) parent = members.at(root);
    if ((members.own < middle) != (root < middle)) root = other;
    (members.own < middle ? end : first) = middle;
  }
}

Task<> pass_down(Collective& op, Topic topic, const Tree& tree, const layout::Buffer& data, Moves& moves) {
  if (tree.parent >= 0)
    co_await transport::receive_payload(op, op.group().job_rank(tree.parent), strand(topic, Strand::pairs),
                                        data);
  for (const int child : tree.children) moves.out.push_back({data, child});
}

std::size_t chunk_bytes_for(std::size_t total_bytes) {
  return std::min(narrow<std::size_t>(engine().job.agreed().chunk_bytes),
                  std::max(tuning::least_collective_chunk, total_bytes / tuning::collective_chunks));
}

}  // namespace ferry::coll
