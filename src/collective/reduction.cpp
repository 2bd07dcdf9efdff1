#include "collective/reduction.hpp"

#include "collective/gpu_reduction.hpp"
#include "collective/host_reduction.hpp"
#include "datatype/arithmetic.hpp"
#include "team/by_nccl.hpp"

namespace ferry::collective {
namespace {

std::optional<gpu::Nccl::Verb> nccl_verb_for(const Call& call) {
  if (call.kind == Kind::reduce) return gpu::Nccl::Verb::reduce;
  if (call.kind == Kind::allreduce) return gpu::Nccl::Verb::allreduce;
  if (call.kind == Kind::reduce_scatter && !call.receive.counts.varies())
    return gpu::Nccl::Verb::reduce_scatter;
  return std::nullopt;
}

std::optional<gpu::Nccl::Call> nccl_reduction(const Part& part, const Vectors& vectors,
                                              gpu::Nccl::Verb verb) {
  const Call& call = part.call;
  const bool scatters = call.kind == Kind::reduce_scatter;
  const auto arithmetic = datatype::arithmetic_of(call.receive.type, call.op);
  if (!arithmetic || !gpu::Nccl::computes(*arithmetic) || (scatters && call.send.in_place()))
    return std::nullopt;
  const auto suits = [&](const layout::Buffer& buffer) {
    return kernel_can_reduce(buffer, *vectors.type) && buffer.context() == part.effort.context();
  };
  if (!suits(vectors.input) || (!vectors.share.empty() && !suits(vectors.output))) return std::nullopt;
  return gpu::Nccl::Call{verb,
                         vectors.input.runs().front().base,
                         vectors.share.empty() ? 0 : vectors.output.runs().front().base,
                         scatters ? vectors.share.size() : vectors.count,
                         *arithmetic,
                         call.root};
}

team::Task<> reduce_on_host(Part& part, const Vectors& vectors) {
  team::Effort& effort = part.effort;
  Call call = part.call;
  call.comm = effort.team().twin();
  std::optional<HostReduction> reduction;
  effort.attempt([&] { reduction.emplace(call, *vectors.type, vectors.count, effort.context()); });
  // A bystander on an intercommunicator does not know the count.
  const std::uint64_t chunks =
      co_await effort.vote(team::Scope::team, reduction ? reduction->chunks_for(vectors.count) : 0);
  if (effort.failed()) co_return;
  co_await reduction->run(effort, vectors, chunks);
  co_await effort.vote(team::Scope::team);
}

}  // namespace

team::Task<> reduce_data(Part& part) {
  const Vectors vectors = vectors_of(part);
  const auto verb = nccl_verb_for(part.call);
  bool served = false;
  if (verb && team::nccl_may_serve(part.effort.team(), common_bytes(part.call, part.shape).value_or(0),
                                   part.call.timing == Timing::blocking)) {
    const auto call = nccl_reduction(part, vectors, *verb);
    served = co_await team::run_by_nccl(part.effort, call);
  }
  if (!served) served = co_await reduce_on_gpus(part, vectors);
  if (!served) co_await reduce_on_host(part, vectors);
}

}  // namespace ferry::collective
