#include "coll/reduction.hpp"

#include "coll/gpu_reduction.hpp"
#include "coll/local.hpp"
#include "coll/nccl.hpp"
#include "coll/tree_reduction.hpp"
#include "datatype/arithmetic.hpp"

namespace ferry::coll {
namespace {

std::optional<gpu::Nccl::Call> nccl_reduction(Collective& op) {
  using Verb = gpu::Nccl::Verb;
  const Vectors vectors = vectors_of(op);
  const Call& call = op.call;
  const bool scatters = call.kind == Kind::reduce_scatter;
  const auto arithmetic = datatype::arithmetic_of(call.receive.type, call.op);
  if (!arithmetic || !gpu::Nccl::computes(*arithmetic) || (scatters && call.send.in_place()))
    return std::nullopt;
  const auto suits = [&](const layout::Buffer& buffer) {
    return kernel_can_reduce(buffer, *vectors.type) && buffer.context() == op.context();
  };
  if (!suits(vectors.input) || (!vectors.share.empty() && !suits(vectors.output))) return std::nullopt;
  return gpu::Nccl::Call{scatters                    ? Verb::reduce_scatter
                         : call.kind == Kind::reduce ? Verb::reduce
                                                     : Verb::allreduce,
                         vectors.input.runs().front().base,
                         vectors.share.empty() ? 0 : vectors.output.runs().front().base,
                         scatters ? vectors.share.size() : vectors.count,
                         *arithmetic,
                         call.root};
}

}  // namespace

Task<> reduce_data(Collective& op) {
  bool served = false;
  if (nccl_is_possible(op)) served = co_await run_by_nccl(op, nccl_reduction);
  if (served) co_return;
  const Vectors vectors = vectors_of(op);
  served = co_await reduce_on_gpus(op, vectors);
  if (served || vectors.count == 0) co_return;
  op.attempt([&] { check_operation(op.call); });
  const TreeReduction reduction{own_group(op), op.call.kind, op.call.root, vectors, {0, vectors.count}};
  co_await op.streams();
  co_await reduce_along_trees(op, op.topic(), reduction);
}

}  // namespace ferry::coll
