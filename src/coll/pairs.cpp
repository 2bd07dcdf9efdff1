#include "coll/moves.hpp"
#include "staging/chunk_pipeline.hpp"
#include "transport/payload.hpp"

namespace ferry::coll {
namespace {

// Sorts the ends, and returns those that are not this rank's own.
std::span<const MoveEnd> by_distance(RecycledVector<MoveEnd>& ends, const Group& group, int direction) {
  std::ranges::sort(ends, {}, [&](const MoveEnd& end) {
    return std::pair((direction * (end.peer - group.me()) + group.size()) % group.size(), end.label);
  });
  return std::span(ends).subspan(narrow<std::size_t>(std::ranges::count(ends, group.me(), &MoveEnd::peer)));
}

void copy_own_blocks(Collective& op, std::span<const MoveEnd> out, std::span<const MoveEnd> in,
                     gpu::Completion& completion) {
  for (const MoveEnd& from : out) {
    const auto to = std::ranges::find(in, from.label, &MoveEnd::label);
    if (to == in.end() || to->buffer.bytes() < from.buffer.bytes())
      return op.fail(Fault::truncated, "a block is longer than its buffer");
    op.start_copy({from.buffer}, {to->buffer}, from.buffer.bytes(), completion);
  }
}

// Both ends of every move take them in the order of distance and label, so the first that is unfinished
// anywhere is in flight at both.
Task<> move_some_at_a_time(Collective& op, Topic topic, std::span<const MoveEnd> ends, bool sends) {
  return staging::pipeline({ends.size(), 1, tuning::moves_in_flight},
                           [&op, topic, ends, sends](staging::Chunk& chunk) {
                             const MoveEnd& end = ends[chunk.index];
                             return (sends ? transport::send_payload : transport::receive_payload)(
                                 op, op.group().job_rank(end.peer),
                                 strand(topic, Strand::pairs, narrow<std::uint64_t>(end.label)), end.buffer);
                           });
}

}  // namespace

Task<> move_in_pairs(Collective& op, Topic topic, Moves& moves) {
  const std::span<const MoveEnd> out = by_distance(moves.out, op.group(), 1);
  const std::span<const MoveEnd> in = by_distance(moves.in, op.group(), -1);
  co_await op.streams();
  gpu::Completion own;
  copy_own_blocks(op, std::span(moves.out).first(moves.out.size() - out.size()),
                  std::span(moves.in).first(moves.in.size() - in.size()), own);
  Task<> sends = move_some_at_a_time(op, topic, out, true);
  Task<> receives = move_some_at_a_time(op, topic, in, false);
  co_await once([&] {
    const bool sent = sends.poll();
    return receives.poll() && sent;
  });
  co_await op.end_of(own);
  sends.result();
  receives.result();
}

}  // namespace ferry::coll
