#include "coll/reduction.hpp"

#include "coll/gpu_reduction.hpp"
#include "coll/tree_reduction.hpp"

namespace ferry::coll {

Task<> reduce_data(Collective& op) {
  const Vectors vectors = vectors_of(op);
  const bool served = co_await reduce_on_gpus(op, vectors);
  if (served || vectors.count == 0) co_return;
  const TreeReduction reduction{own_group(op), op.call.kind, op.call.root, vectors, {0, vectors.count}};
  co_await op.streams();
  co_await reduce_along_trees(op, op.topic(), reduction);
}

}  // namespace ferry::coll
