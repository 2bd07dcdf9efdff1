#include "collective/alone.hpp"

#include "collective/plain.hpp"
#include "collective/vectors.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/context.hpp"
#include "support/settings.hpp"

namespace ferry::collective {

team::Task<> copy_alone(Part& part) {
  team::Effort& effort = part.effort;
  effort.took(Route::self, "the communicator has one rank");
  if (part.shape.send_blocks == 0 || part.shape.receive_blocks == 0 || part.call.kind == Kind::exscan)
    co_return;
  const layout::Buffer from = effort.buffer_of(part.call.send.block(0));
  const layout::Buffer to = effort.buffer_of(part.call.receive.block(0));
  if (from.bytes() > to.bytes()) effort.fail(Fault::truncated, "the message is longer than the buffer");
  co_await effort.gate_open();
  gpu::Completion completion;
  effort.copy({from}, {to}, from.bytes(), completion);
  co_await effort.end_of(completion);
}

void check_operation(const Call& call) {
  if (!call.reduces() || datatype::arithmetic_of(call.receive.type, call.op)) return;
  char unused = 0;
  pass_on(PMPI_Allreduce(MPI_IN_PLACE, &unused, 0, call.receive.type, call.op, call.comm));
}

bool kernel_reduces_locally(const Call& call, const std::optional<Usage>& usage) {
  if (!usage || !usage->touches_gpu || !datatype::arithmetic_of(call.receive.type, call.op)) return false;
  const message::Engine::Lock lock(message::engine());
  const datatype::Analysis& type = datatype::analysis_of(call.receive.type);
  const layout::Buffer in = call.send.block(0).locate();
  const layout::Buffer out = call.receive.block(0).locate();
  return kernel_can_reduce(in, type) && kernel_can_reduce(out, type) && in.context() == out.context() &&
         out.context()->kernels().available();
}

team::Task<> reduce_locally(Part& part) {
  const Call& call = part.call;
  const auto count = narrow<std::uint64_t>(call.receive.counts[0]);
  part.effort.took(Route::self, "one kernel");
  co_await part.effort.gate_open();
  gpu::Completion completion;
  part.effort.attempt([&] {
    gpu::ReduceJob job{};
    job.end = count;
    job.element_bytes = narrow<std::uint32_t>(datatype::analysis_of(call.receive.type).extent);
    job.member_count = 2;
    job.arithmetic = datatype::arithmetic_of(call.receive.type, call.op).value();
    job.members[0].input = address_of(call.send.pointer);
    job.members[1] = {address_of(call.receive.pointer), address_of(call.receive.pointer), 0, count};
    gpu::BatchedStream& lane = part.effort.context()->stream(gpu::Traffic::on_device);
    completion.add(lane, lane.add(job));
  });
  co_await part.effort.end_of(completion);
}

int reduce_locally_on_host(const Call& call, const Shape& shape, const std::optional<Usage>& usage) {
  constexpr const char* why = "no kernel can reduce these buffers";
  if (!usage || usage->bytes <= settings().chunk_size)
    return perform_plainly(call, shape, usage, {}, nullptr, why);
  const MPI_Count count = call.receive.counts[0];
  const auto step = narrow<MPI_Count>(std::max<std::size_t>(
      1, settings().chunk_size / datatype::analysis_of(call.receive.type).layout.bytes()));
  int code = MPI_SUCCESS;
  for (MPI_Count done = 0; done < count && code == MPI_SUCCESS; done += step) {
    Call chunk = call;
    for (Side* side : {&chunk.send, &chunk.receive}) {
      side->counts = std::min(step, count - done);
      side->pointer = side->elements(side->type, done, 1).writable();
    }
    code = perform_plainly(chunk, shape, ferrys_usage(chunk, shape), {}, nullptr, why);
  }
  return code;
}

}  // namespace ferry::collective
