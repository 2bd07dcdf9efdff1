#include "coll/local.hpp"

#include "coll/staged_call.hpp"
#include "coll/vectors.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/context.hpp"
#include "staging/chunk_pipeline.hpp"
#include "support/settings.hpp"

namespace ferry::coll {
namespace {

Task<> reduce_chunk_on_host(Collective& whole, staging::Chunk& chunk) {
  Call call = whole.call;
  for (Side* side : {&call.send, &call.receive}) {
    side->counts = narrow<MPI_Count>(chunk.size);
    side->pointer = side->elements(side->type, narrow<MPI_Count>(chunk.position), 1).writable();
  }
  const std::optional<Usage> usage = ferrys_usage(call, whole.shape);
  Collective op(Arguments{call, whole.shape, usage}, CallId(), true);
  StagedCall staged;
  Sequencer::Turn none;
  op.fail(whole.error());
  if (!op.failed()) co_await staged.launch(op, none);
  co_await staged.finish(op);
  whole.absorb(op);
}

}  // namespace

Task<> copy_alone(Collective& op) {
  op.took(Route::self, "the communicator has one rank");
  if (op.shape.send_blocks == 0 || op.shape.receive_blocks == 0 || op.call.kind == Kind::exscan) co_return;
  const layout::Buffer from = op.buffer_of(op.call.send.block(0));
  const layout::Buffer to = op.buffer_of(op.call.receive.block(0));
  if (from.bytes() > to.bytes()) op.fail(Fault::truncated, "the message is longer than the buffer");
  Task<> copy = op.copy({from}, {to}, from.bytes());
  co_await copy;
}

Task<> reduce_locally(Collective& op) {
  const Call& call = op.call;
  const datatype::Analysis& type = datatype::analysis_of(call.receive.type);
  const auto arithmetic = datatype::arithmetic_of(call.receive.type, call.op);
  const auto count = narrow<std::size_t>(call.receive.counts[0]);
  const layout::Buffer in = op.buffer_of(call.send.block(0));
  const layout::Buffer out = op.buffer_of(call.receive.block(0));
  if (arithmetic && kernel_can_reduce(in, type) && kernel_can_reduce(out, type) &&
      in.context() == out.context() && out.context()->kernels().available()) {
    op.took(Route::self, "one kernel");
    co_await op.streams();
    gpu::Completion completion;
    const Address result = address_of(call.receive.pointer);
    op.attempt([&] {
      datatype::combine_on_gpu(*op.context(), *arithmetic, type.extent,
                               {address_of(call.send.pointer), result, result, count}, completion);
    });
    co_await op.end_of(completion);
    co_return;
  }
  op.took(Route::staged, "no kernel can reduce these buffers");
  const std::size_t per_chunk =
      std::max<std::size_t>(1, settings().chunk_size / std::max<std::size_t>(1, type.layout.bytes()));
  Task<> chunks = staging::pipeline({count, per_chunk, 1},
                                    [&op](staging::Chunk& chunk) { return reduce_chunk_on_host(op, chunk); });
  co_await chunks;
}

}  // namespace ferry::coll
