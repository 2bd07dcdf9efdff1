#include "coll/slot_exchange.hpp"

#include "coll/blocks.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/pinned_pool.hpp"

namespace ferry::coll {
namespace {

constexpr const char* no_room_for_slot = "there is no room in FERRY_DEVICE_POOL or FERRY_PINNED_POOL";

// Elements go through a slot as they lie, with the padding between them.
layout::Buffer raw_span_of(const layout::Buffer& elements) {
  const layout::Run& run = elements.runs().front();
  return {run.base, narrow<std::size_t>(elements.layout().high()), run.memory};
}

bool needs_operand(const Call& call, int reader, int writer) {
  return call.kind == Kind::scan ? writer <= reader : call.kind != Kind::exscan || writer < reader;
}

}  // namespace

const char* SlotExchange::put() {
  const char* const why = op_.call.reduces() ? put_operands() : put_blocks();
  op_.throw_if_failed();
  return why;
}

const char* SlotExchange::put_for(const layout::Buffer& buffer, std::span<const int> members,
                                  std::span<const int> blocks) {
  if (members.empty()) return nullptr;
  if (members.size() > gpu::most_readers) return "it has too many neighbours";
  RecycledVector<int> ranks;
  for (const int member : members) ranks.push_back(op_.group().job_rank(member));
  transport::Put& put = puts_.emplace_back();
  if (const char* const why = put.queue(stream_, buffer, ranks, op_.id.communicator)) return why;
  for (std::size_t i = 0; i < members.size(); ++i)
    offers_.push_back({put.name_for(i), gpu::PinnedPool::instance().key(), 0, op_.group().me(), members[i],
                       blocks.empty() ? 0 : blocks[i]});
  return nullptr;
}

// Once the ranks have agreed, it would be too late to find no room.
bool SlotExchange::reserve(int member, std::size_t bytes) {
  return engine().job.is_local(op_.group().job_rank(member)) ||
         reserved_
             .emplace_back(transport::IncomingSlot::take(stream_.context(), bytes, stream_.is_capturing()))
             .reader;
}

const char* SlotExchange::put_blocks() {
  const Kind kind = op_.call.kind;
  Moves moves = moves_of(op_);
  op_.throw_if_failed();
  if (kind == Kind::alltoall && op_.call.send.in_place()) moves.out = moves.in;
  for (const auto* ends : {&moves.in, &moves.out}) {
    for (const MoveEnd& end : *ends) {
      if (const char* const why = transport::why_not_enqueue(stream_, end.buffer)) return why;
    }
  }
  for (MoveEnd& end : moves.in) {
    const auto copy = transport::slot_copy_for(end.buffer, stream_.context());
    if (!copy || !reserve(end.peer, end.buffer.bytes())) return no_room_for_slot;
    arrivals_.push_back({std::move(end), *copy});
  }
  const bool one_for_all = kind == Kind::bcast || kind == Kind::allgather || kind == Kind::neighbor_allgather;
  const int me = op_.group().me();
  RecycledVector<int> members;
  RecycledVector<int> blocks;
  for (const MoveEnd& end : moves.out) {
    if (end.peer == me && end.buffer.contiguous_start() != 0 &&
        end.buffer.bytes() <= transport::largest_slot()) {
      offers_.push_back(
          {{0, end.buffer.bytes(), 0, 0, 0, 0}, {}, end.buffer.contiguous_start(), me, me, end.block});
    } else if (one_for_all) {
      members.push_back(end.peer);
      blocks.push_back(end.block);
    } else if (const char* const why =
                   put_for(end.buffer, std::span(&end.peer, 1), std::span(&end.block, 1))) {
      return why;
    }
  }
  return members.empty() ? nullptr : put_for(moves.out.front().buffer, members, blocks);
}

const char* SlotExchange::put_operands() {
  const Call& call = op_.call;
  if (op_.shape.inter) return "it reduces between the groups of an intercommunicator";
  const auto arithmetic = datatype::arithmetic_of(call.receive.type, call.op);
  if (!arithmetic) return "no kernel can compute this operation";
  arithmetic_ = *arithmetic;
  vectors_ = vectors_of(op_);
  op_.throw_if_failed();
  for (const layout::Buffer* buffer : {&vectors_.input, &vectors_.output}) {
    if (buffer == &vectors_.output && vectors_.share.empty()) continue;
    if (const char* const why = transport::why_not_enqueue(stream_, *buffer)) return why;
    if (!kernel_can_reduce(*buffer, *vectors_.type)) return "a buffer is not aligned for its type";
  }
  RecycledVector<int> members;
  for (int member = 0; member < op_.shape.size; ++member) {
    if (!vectors_.share.empty() && needs_operand(call, op_.shape.rank, member) &&
        !reserve(member, raw_span_of(vectors_.output).bytes()))
      return no_room_for_slot;
    const Range share = share_of(op_, member, vectors_.count);
    if (share.empty() || !needs_operand(call, member, op_.shape.rank)) continue;
    if (call.kind != Kind::reduce_scatter) {
      members.push_back(member);
    } else if (const char* const why =
                   put_for(raw_span_of(vectors_.input_for(share)), std::span(&member, 1), {})) {
      return why;
    }
  }
  return put_for(raw_span_of(vectors_.input), members, {});
}

void SlotExchange::hand_over() {
  for (transport::Put& put : puts_) put.hand_over();
}

transport::SlotEndPtr SlotExchange::open(const Offer& offer) {
  gpu::Context& context = stream_.context();
  const int writer = op_.group().job_rank(offer.from);
  transport::SlotEndPtr end;
  if (staging::Block none; offer.direct != 0) {
    end = transport::slot_around(offer.direct, offer.name.bytes, stream_.is_capturing(), context, none);
    if (!end) throw Error(Fault::memory, no_room_for_slot);
  } else if (engine().job.is_local(writer)) {
    end = transport::open_slot(writer, offer.pool, offer.name, &context);
  } else {
    const auto found = std::ranges::find_if(reserved_, [&](const auto& slot) {
      return slot.reader && slot.reader->shape.bytes == offer.name.bytes;
    });
    end =
        (found != reserved_.end() ? std::move(*found) : transport::IncomingSlot()).start(writer, offer.name);
    if (!end) throw Error(Fault::truncated, "the ranks' counts differ");
  }
  if (end->context != &context) throw Error(Fault::resource, "the stream cannot reach another rank's data");
  end->communicator = op_.id.communicator;
  return end;
}

// A reduction in place waits for its own operand, and so for the put that reads the same bytes.
void SlotExchange::get(std::span<const Offer> offers, const compat::NeighborOrder& order) {
  const Call& call = op_.call;
  op_.attempt([&] { transport::check_reach(stream_); });
  if (call.send.in_place() && call.kind != Kind::allreduce && call.kind != Kind::allgather)
    transport::launch_queued_copies();
  std::vector<transport::SlotEndPtr> operands;
  for (const Offer& offer : offers) {
    transport::SlotEndPtr end;
    op_.catching([&] { end = open(offer); });
    op_.attempt([&] {
      call.reduces() ? operands.push_back(std::move(end)) : get_block(offer, std::move(end), order);
    });
  }
  if (!operands.empty()) op_.attempt([&] { reduce(std::move(operands)); });
  transport::call_burst.launch_at_exit();
}

void SlotExchange::get_block(const Offer& offer, transport::SlotEndPtr end,
                             const compat::NeighborOrder& order) {
  const compat::NeighborOrder::Form form = form_of(op_.call);
  const auto found = std::ranges::find_if(arrivals_, [&](const Arrival& each) {
    return each.end.peer == offer.from &&
           (!op_.call.among_neighbors() ||
            order.label(each.end.block, true, form) == order.label(offer.block, false, form));
  });
  if (found == arrivals_.end() || found->end.buffer.bytes() < offer.name.bytes)
    throw Error(Fault::truncated, "the message is longer than the buffer");
  transport::queue_copy(stream_, found->copy, found->end.buffer, std::move(end), offer.name.bytes);
}

void SlotExchange::reduce(std::vector<transport::SlotEndPtr> operands) {
  const layout::Buffer output = vectors_.share.empty() ? layout::Buffer() : raw_span_of(vectors_.output);
  if (!std::ranges::all_of(operands, [&](const auto& end) { return end->shape.bytes == output.bytes(); }))
    throw Error(Fault::truncated, "the ranks' counts differ");
  gpu::ReduceJob job{};
  job.end = vectors_.share.size();
  job.element_bytes = narrow<std::uint32_t>(vectors_.type->extent);
  job.arithmetic = arithmetic_;
  job.fold = gpu::Fold::total;
  job.members[0] = {0, output.contiguous_start(), 0, job.end};
  for (const transport::SlotEndPtr& end : operands) job.members[job.member_count++].input = end->data;
  if (arithmetic_.number <= gpu::last_packed && output.contiguous_start() % gpu::pack_bytes == 0)
    job.packed_end = job.end - job.end % (gpu::pack_bytes / job.element_bytes);
  transport::queue_reduction(stream_, job, std::move(operands));
}

}  // namespace ferry::coll
