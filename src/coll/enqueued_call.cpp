#include "coll/enqueued_call.hpp"

#include "coll/nccl.hpp"
#include "coll/selection.hpp"

namespace ferry::coll {
namespace {

// The offers for its receiver follow it.
struct OwnStatement {
  bool captures, repeats_neighbors, wants_nccl;
};

constexpr const char* not_all_enqueue = "another rank has not enqueued or captured it, or cannot";

// Only the user's thread `follows`.
void go_ordinary_way(Collective& op, const gpu::UserStream& stream, const char* why, bool follows) {
  op.enqueued.reset();
  try {
    transport::refuse_to_enqueue(stream, why);
    if (follows) op.attempt([&] { op.follow_streams(); });
  } catch (const Error&) {
    op.refusal = std::current_exception();
    if (!op.stream) op.fail(op.refusal);
  }
}

}  // namespace

bool would_enqueue(const Call& call, const Shape& shape, const std::optional<Usage>& usage) {
  if (gpu::enqueued_stream() == gpu::no_stream || call.kind == Kind::reduce_local ||
      common_bytes(call, shape) == 0U)
    return false;
  return usage ? usage->touches_gpu : has_no_data(call, shape);
}

void EnqueuedCall::begin(Collective& op) {
  gpu::Context* const context = op.context() != nullptr ? op.context() : gpu::latest_context();
  if (context == nullptr) return;
  op.attempt([&] {
    const gpu::UserStream stream = transport::enqueued_stream_for(*context);
    Communicator& communicator = Communicator::of(op.call.comm);
    op.shared_group = communicator.group();
    if (op.call.timing == Timing::blocking) op.stream = stream;
    auto own = std::allocate_shared<EnqueuedCall>(RecyclingAllocator<EnqueuedCall>(), op, stream,
                                                  team_of(communicator));
    if (op.call.timing != Timing::blocking && !stream.is_capturing()) op.follow_streams();
    if (const char* const why = own->make_statements()) return go_ordinary_way(op, stream, why, true);
    op.enqueued = std::move(own);
    if (op.call.timing != Timing::blocking) transport::leave_puts_queued(stream);
  });
}

const char* EnqueuedCall::make_statements() {
  Group& group = op_.group();
  if (const char* const why = transport::why_not_enqueue(stream_)) return why;
  if (op_.id.communicator == 0 && group.size() > 1)
    return "Ferry cannot coordinate the ranks of this communicator";
  if (std::cmp_greater(group.size(), gpu::most_readers)) return "the communicator has more than 32 ranks";
  for (int member = 0; member < group.size(); ++member) {
    if (const char* const why = transport::why_not_reach(ranks_.emplace_back(group.job_rank(member))))
      return why;
  }
  repeats_neighbors_ = op_.shape.neighbors.repeat();
  if (const char* const why = exchange_.put()) return why;
  if (group.size() == 1) return nullptr;
  wants_nccl_ = op_.stream && may_use_nccl(op_);
  if (!Statements::may_be_made(op_.id)) return "another rank could not wait for this one";
  statements_.emplace(op_.id);
  static auto& bytes = *new std::vector<std::byte>;  // the lock is not given up while it is in use
  for (int member = 0; member < group.size(); ++member) {
    if (member == group.me()) continue;
    bytes.clear();
    Writer out(bytes);
    out.put(OwnStatement{stream_.is_capturing(), repeats_neighbors_, wants_nccl_});
    for (const Offer& offer : exchange_.offers()) {
      if (offer.to == member) out.put(offer);
    }
    statements_->send(ranks_[narrow<std::size_t>(member)], bytes);
  }
  return nullptr;
}

// A call that has returned must not keep the program from another that its peers may make first.
bool EnqueuedCall::has_all_statements() {
  if (!statements_ || statements_->any_refused()) return true;
  const Job& job = engine().job;
  const auto is_missing = [&](int rank) { return rank != job.rank() && !statements_->of(rank); };
  if (std::ranges::none_of(ranks_, is_missing)) return true;
  const auto waited = std::chrono::steady_clock::now() - start_;
  const bool rings = waited > tuning::statement_patience && !std::exchange(has_rung_, true);
  const bool is_in_way =
      op_.call.timing != Timing::blocking && (Obligation::is_due() || team_->promised_until >= op_.id.number);
  const bool hurries =
      is_in_way &&
      waited > (stream_.is_capturing() ? tuning::captured_call_patience : tuning::enqueued_call_patience) &&
      !std::exchange(has_hurried_, true);
  for (const int rank : ranks_) {
    if (!is_missing(rank)) continue;
    if (transport::channel().has_died(rank)) op_.fail(transport::notice_of_death(rank));
    if (hurries) statements_->hurry(rank);
    if (rings && job.is_local(rank)) job.node().state_of(rank).doorbell.ring();
  }
  return op_.failed();
}

// Returns why the call must go the ordinary way, or null. That is the same on every rank.
const char* EnqueuedCall::read_statements() {
  if (statements_ && statements_->any_refused()) return not_all_enqueue;
  for (const int rank : ranks_) {
    if (rank == engine().job.rank()) {
      std::ranges::copy_if(exchange_.offers(), std::back_inserter(offers_),
                           [](const Offer& offer) { return offer.to == offer.from; });
      continue;
    }
    Reader in = statements_.value().of(rank).value();
    const auto statement = in.get<OwnStatement>();
    if (statement.captures != stream_.is_capturing()) return "some ranks capture it, and others do not";
    repeats_neighbors_ = repeats_neighbors_ || statement.repeats_neighbors;
    wants_nccl_ = wants_nccl_ && statement.wants_nccl;
    while (in.left() > 0) offers_.push_back(in.get<Offer>());
  }
  statements_.reset();
  return nullptr;
}

Task<> EnqueuedCall::finish() {
  if (order_trial_ != nullptr) co_await op_.end_of(*order_trial_);
  exchange_.get(offers_, team_->neighbor_order);
}

// A persistent call has learnt the order of repeated neighbours as it was made.
Task<bool> agree_to_enqueue(Collective& op, Sequencer::Turn& turn) {
  EnqueuedCall& own = *op.enqueued;
  co_await Until([&] { return own.has_all_statements(); });
  if (op.failed()) {
    op.enqueued.reset();
    co_return true;
  }
  if (const char* const why = own.read_statements()) {
    const gpu::UserStream stream = own.stream_;
    go_ordinary_way(op, stream, why, op.call.timing == Timing::blocking);
    co_return false;
  }
  bool by_nccl = false;
  if (own.wants_nccl_) by_nccl = co_await run_by_nccl(op);
  if (by_nccl || op.failed()) {
    op.enqueued.reset();
    co_return true;
  }
  own.exchange_.hand_over();
  op.took(Route::stream, own.stream_.is_capturing() ? "captured in a graph" : "enqueued");
  if (own.repeats_neighbors_ && op.call.timing != Timing::persistent)
    own.order_trial_ = co_await try_neighbor_order(op, turn);
  turn.release();
  co_return true;
}

}  // namespace ferry::coll
