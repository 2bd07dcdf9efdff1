#include "coll/nccl_call.hpp"

#include "coll/blocks.hpp"
#include "coll/vectors.hpp"
#include "datatype/arithmetic.hpp"

namespace ferry::coll {
namespace {

// The first byte of a buffer that NCCL can take as it lies, else 0.
Address start_for_nccl(Collective& op, const datatype::Data& data) {
  const layout::Buffer buffer = op.buffer_of(data);
  return buffer.all_on_gpu() && buffer.context() == op.context() ? buffer.contiguous_start() : 0;
}

std::optional<gpu::Nccl::Call> nccl_movement(Collective& op) {
  const std::size_t bytes = common_bytes(op.call, op.shape).value_or(0);
  const Call& call = op.call;
  const bool gathers = call.kind == Kind::allgather;
  const Address receive = start_for_nccl(
      op, {call.receive.pointer, call.receive.counts[0] * (gathers ? op.shape.size : 1), call.receive.type});
  const Address send = gathers ? start_for_nccl(op, own_block(op)) : receive;
  if (send == 0 || receive == 0 || (gathers && own_block(op).bytes() != bytes)) return std::nullopt;
  return gpu::Nccl::Call{.verb = gathers ? gpu::Nccl::Verb::allgather : gpu::Nccl::Verb::broadcast,
                         .send = send,
                         .receive = receive,
                         .count = bytes,
                         .root = call.root};
}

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

std::optional<gpu::Nccl::Call> nccl_call_for(Collective& op) {
  return op.call.reduces() ? nccl_reduction(op) : nccl_movement(op);
}

}  // namespace ferry::coll
