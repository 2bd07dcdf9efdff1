#include "coll/small_call.hpp"

#include "coll/host_streak.hpp"
#include "coll/selection.hpp"
#include "coll/validation.hpp"
#include "coll/widening.hpp"
#include "runtime/blocking.hpp"
#include "runtime/engine.hpp"
#include "staging/short_copy.hpp"
#include "transport/error_notices.hpp"

namespace ferry::coll {
namespace {

// One direction's array and its copy. Both are empty if this rank has none.
struct SmallSide {
  layout::Buffer user, staged;
  staging::ShortCopy copy;

  void complete(OperationContext& op, bool uploads) {
    drive([&] {
      return user.bytes() == 0 || (copy.start(op, user, staged, user.bytes(), uploads) && copy.has_ended(op));
    });
  }
};

// A failure in these two is left for the general way, which plays its part all the same.
bool find_array(const void* start, const Call& call, std::span<const gpu::Memory> known,
                layout::Buffer& array) try {
  array = datatype::Data{start, call.receive.counts[0], call.receive.type}.locate(known);
  array.bind();
  return staging::is_worth_fusing(array);
} catch (const Error&) {
  return false;
}

bool is_usable(const staging::Block& block) try { return block.is_pinned(); } catch (const Error&) {
  return false;
}

void run_small_call(Collective& op, const Call& staged, SmallSide& input, SmallSide& output) {
  const gpu::BlockedInMpi blocked;
  op.record.start();
  for (const SmallSide* side : {&input, &output}) op.attempt([&] { side->user.add_to(op.dependency, true); });
  if (input.user.bytes() > 0) input.copy.start(op, input.user, input.staged, input.user.bytes(), false);
  output.copy.anticipate(op, output.user);
  gpu::launch_fused_copies();
  input.complete(op, false);
  if (op.failed()) drive_task(transport::send_error_notices(op, {op.call.comm, op.id}));
  pass_on(op.block_in_host_mpi(staged));
  op.attempt([&] { transport::check_error_notices({op.call.comm, op.id}); });
  output.complete(op, true);
}

}  // namespace

bool perform_small_call(const Call& call, Communicator& communicator) {
  const bool has_send = call.kind != Kind::bcast && !call.send.in_place();
  const void* const first = (has_send ? call.send : call.receive).pointer;
  if (!gpu::FusedQueue::any_prepared || gpu::enqueued_stream() != gpu::no_stream || !has_one_block(call) ||
      !gpu::was_on_gpu(address_of(first)))
    return false;
  const datatype::Analysis* const type = datatype::if_known_predefined(call.receive.type);
  const Shape shape(call);
  if (type == nullptr || !type->dense() || shape.inter || shape.size == 1 || communicator.id() == 0 ||
      launches_pending(communicator) || !well_formed(call, shape) || half_reduced(call))
    return false;
  const std::size_t bytes = common_bytes(call, shape).value_or(0);
  if (needs_agreement(call, shape, bytes, true) || try_arguments(call, shape) != MPI_SUCCESS) return false;

  const Lock lock;
  staging::Block block;
  SmallSide input;
  SmallSide output;
  const bool reads = call.kind != Kind::bcast || shape.is_root;
  const bool writes = call.kind == Kind::allreduce || (call.kind == Kind::reduce) == shape.is_root;
  if (reads && !find_array(first, call, {}, input.user)) return false;
  if (writes && !find_array(call.receive.pointer, call, {&input.user.runs().front().memory, reads ? 1U : 0U},
                            output.user))
    return false;
  const std::size_t room = round_up(bytes, 64);
  block = staging::Block::pinned(2 * room, layout::sole_context_of(reads ? input.user : output.user));
  if (!is_usable(block)) return false;
  output.staged = block.view(bytes);
  input.staged = block.view(layout::Layout(bytes), narrow<std::int64_t>(has_send ? room : 0));
  Call staged = call;
  staged.receive.pointer = pointer_to(block.start());
  if (has_send) staged.send.pointer = pointer_to(block.start() + room);

  host_streak(communicator, call).broken = true;
  const std::optional<Usage> no_usage;
  Collective op({call, shape, no_usage}, communicator.name_call(), true);
  op.took(Route::staged, too_small);
  run_small_call(op, staged, input, output);
  op.report(bytes);
  op.wait();
  return true;
}

}  // namespace ferry::coll
