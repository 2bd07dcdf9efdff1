#include "coll/dispatch.hpp"

#include "coll/enqueued_call.hpp"
#include "coll/host_streak.hpp"
#include "coll/kept_call.hpp"
#include "coll/local.hpp"
#include "coll/movement.hpp"
#include "coll/nccl.hpp"
#include "coll/reduction.hpp"
#include "coll/selection.hpp"
#include "coll/small_call.hpp"
#include "coll/staged_call.hpp"
#include "coll/validation.hpp"
#include "compat/mpi4py_bytes.hpp"
#include "compat/quirks.hpp"
#include "datatype/recent_host_array.hpp"
#include "transport/error_notices.hpp"

namespace ferry::coll {
namespace {

using Steps = Task<> (*)(Collective&);

Task<> by_team(Collective& op) {
  const bool served = co_await run_by_nccl_if_agreed(op);
  if (served) co_return;
  op.fail(op.refusal);
  Task<> own_way = op.call.reduces() ? reduce_data(op) : move_data(op);
  co_await own_way;
}

// The arguments of a call that returns before it is complete.
struct KeptArguments {
  KeptArguments(const Call& call, const Shape& place, std::optional<Usage> buffers)
      : kept(call, place), shape(place), usage(std::move(buffers)) {}
  Arguments get(bool enqueues = false) const { return {kept.call(), shape, usage, enqueues}; }

  bool would_be_enqueued() const { return usage && would_enqueue(kept.call(), shape, usage); }

  KeptCall kept;
  Shape shape;
  std::optional<Usage> usage;
};

// Inside the user's call, or its start.
std::unique_ptr<Collective> make_collective(const std::shared_ptr<KeptArguments>& kept, const CallId& id,
                                            bool in_call, bool enqueues) {
  auto op = std::make_unique<Collective>(kept->get(enqueues), id, in_call && !enqueues, kept);
  if (enqueues) EnqueuedCall::begin(*op);
  return op;
}

// A call's way up to the point where only this rank's user cares: to its end, or into the host MPI.
// `why_staged` is null if the ranks have yet to agree on that.
Task<> start_call(Collective& op, std::shared_ptr<StagedCall> staged, const char* why_staged) {
  Sequencer::Turn turn;
  if (op.team) turn.take(op.team->launches);
  Obligation launch;
  bool is_enqueued = false;
  if (op.enqueued) is_enqueued = co_await agree_to_enqueue(op, turn);
  if (is_enqueued) co_return;
  if (why_staged == nullptr && !op.group().on_one_node()) co_await mpi_thread();
  if (why_staged == nullptr) why_staged = co_await select_way(op, turn);
  if (why_staged == nullptr) {
    launch.meet();
    co_await by_team(op);
    co_return;
  }
  op.took(Route::staged, why_staged);
  co_await staged->launch(op, turn);
}

// For a call that the host MPI has no part in.
Task<> start_steps(Collective& op, Steps steps) {
  Sequencer::Turn none;
  bool is_enqueued = false;
  if (op.enqueued) is_enqueued = co_await agree_to_enqueue(op, none);
  op.fail(op.refusal);
  if (!is_enqueued) co_await steps(op);
}

Task<> start_by_team(Collective& op) {
  if (!op.group().on_one_node()) co_await mpi_thread();
  co_await by_team(op);
}

Task<> end_call(Collective& op, std::shared_ptr<StagedCall> staged) {
  if (op.enqueued) co_await op.enqueued->finish();
  if (staged && op.entry.route == Route::staged) co_await staged->finish(op);
  op.enqueued.reset();
  op.report();
}

// In the callbacks of MPI_Finalize the helper may have stopped, and the next call may block in the host MPI.
void start_in_background(Collective& op, Task<> task) {
  spawn_now(op.in_background(std::move(task)));
  submit_pending();
  if (engine().helper != nullptr || !op.agreement) return;
  const auto deadline = std::chrono::steady_clock::now() + tuning::head_start_without_helper;
  drive([&] { return !op.is_in_background() || std::chrono::steady_clock::now() > deadline; });
}

[[gnu::tls_model("initial-exec")]] thread_local constinit std::array<datatype::RecentHostArray, 2>
    recent_sides;

datatype::Data block_of(const Side& side) { return {side.pointer, side.counts.as<MPI_Count>(), side.type}; }

// A loop's small sums and broadcasts on host arrays, for which Dispatch would find that it has nothing to do.
bool is_like_last_small_call(const Call& call, const Communicator& communicator) {
  if (!has_one_block(call) || communicator.place().inter || launches_pending(communicator)) return false;
  const bool is_root = call.root == communicator.place().rank;
  if (call.root < 0 || call.root >= communicator.place().size ||
      (call.kind == Kind::reduce && !is_root && call.send.in_place()) ||
      (call.reduces() && (call.op == MPI_OP_NULL || call.op == MPI_Op{})))
    return false;
  LazyTicks now;
  const auto is_small = [&](datatype::RecentHostArray& recent, const Side& side) {
    const std::size_t bytes = recent.bytes_of(block_of(side), now);
    return bytes != 0 && std::cmp_less(bytes, engine().job.agreed().collective_threshold);
  };
  const bool sends = call.kind != Kind::bcast && !call.send.in_place();
  const bool receives = !sends || call.kind != Kind::reduce || is_root;
  return (!sends || is_small(recent_sides[0], call.send)) &&
         (!receives || is_small(recent_sides[1], call.receive));
}

bool is_malformed(const Call& call, const Shape& shape) {
  return !well_formed(call, shape) || uses_null_buffer(call, shape);
}

// For a call without an agreement. With these errors it has ended before it involved another rank.
void uncount_if_refused(Communicator& communicator, int code) {
  int error_class = MPI_SUCCESS;
  PMPI_Error_class(code, &error_class);
  const bool refused =
      error_class == MPI_ERR_OP || error_class == MPI_ERR_BUFFER || error_class == MPI_ERR_ARG;
  if (refused) communicator.uncount_call();
}

// One call, from its arguments to its way.
class Dispatch {
 public:
  Dispatch(const Call& call, MPI_Request* request)
      : call_(call), request_(request), shape_(call), usage_(ferrys_usage(call, shape_)) {}

  int run() {
    if (call_.timing != Timing::blocking && request_ == nullptr) throw Unraised{MPI_ERR_ARG};
    if (is_malformed(call_, shape_)) return perform("an argument is wrong");
    if (const int code = try_arguments(call_, shape_); code != MPI_SUCCESS) {
      if (usage_) throw Unraised{code};
      return perform("an argument is wrong");
    }
    enqueues_ = call_.timing != Timing::persistent && would_enqueue(call_, shape_, usage_);
    if (call_.kind == Kind::reduce_local) return usage_ ? in_steps(reduce_locally) : call_.pass_to_host();
    if (!shape_.inter && shape_.size == 1 && !call_.among_neighbors() && usage_ && usage_->touches_gpu)
      return in_steps(copy_alone);
    communicator_ = &Communicator::of(call_.comm);
    if (usage_) host_streak(*communicator_, call_).broken = true;
    if (!usage_ && has_one_block(call_)) {
      recent_sides[0].note(block_of(call_.send));
      recent_sides[1].note(block_of(call_.receive));
    }
    const char* const why_staged = reason_to_stage();
    if (enqueues_ || (usage_ && call_.timing == Timing::persistent)) deciding_.emplace(*communicator_);
    if (why_staged == nullptr)
      communicator_->last_agreeing_call.store(communicator_->calls() + 1, std::memory_order_relaxed);
    id_ = communicator_->name_call();
    try {
      return perform(why_staged);
    } catch (const Raised& error) {
      if (why_staged != nullptr) uncount_if_refused(*communicator_, error.code);
      throw;
    }
  }

 private:
  // Null unless every rank knows, without asking, that the host MPI runs the call.
  const char* reason_to_stage() const {
    const auto bytes = common_bytes(call_, shape_);
    if (!needs_agreement(call_, shape_, bytes, true)) return too_small;
    if (!shape_.inter && shape_.size == 1 && !call_.among_neighbors()) return "the communicator has one rank";
    if (call_.timing != Timing::nonblocking) communicator_->agree_on_id();
    if (communicator_->id() == 0) return "Ferry cannot coordinate the ranks of this communicator";
    if (call_.timing != Timing::blocking && !engine().job.all_have(Threading::helper))
      return "a rank has no helper thread";
    if (call_.timing != Timing::blocking && !engine().job.all_have(Threading::raised) && !on_one_node())
      return "between nodes only the host MPI can move it on, without FERRY_ASYNC_PROGRESS";
    if (!needs_agreement(call_, shape_, bytes, false) && !on_one_node()) return too_small;
    return skips_agreement(host_streak(*communicator_, call_), call_, bytes)
               ? "earlier calls had no GPU buffer"
               : nullptr;
  }

  bool on_one_node() const {
    if (engine().job.on_one_node()) return true;
    const Lock lock;
    return communicator_->group()->on_one_node();
  }

  // Even for host buffers. Ferry's requests keep their communicator, which a large call can afford.
  bool needs_request(const char* why_staged) const {
    if (call_.timing == Timing::blocking || communicator_ == nullptr) return false;
    if (id_.communicator == 0 && (shape_.inter || shape_.size > 1)) return true;  // to look for error notices
    if (starts_take_turns()) return true;
    return runs_user_code(call_, shape_) || (compat::collectives_need_communicator &&
                                             call_.timing == Timing::nonblocking && why_staged != too_small);
  }

  bool starts_take_turns() const {
    return call_.timing == Timing::persistent && communicator_ != nullptr &&
           host_mpi_matches_starts_in_order();
  }

  // Without any among its ranks, a persistent call need not look for error notices.
  bool asks_for_gpu_buffers() const { return call_.timing == Timing::persistent && id_.communicator != 0; }
  bool any_peer_has_gpu_buffers(bool has_some) const {
    const int own = has_some ? 1 : 0;
    int any = 0;
    pass_on(call_blocking([&] { return PMPI_Allreduce(&own, &any, 1, MPI_INT, MPI_MAX, call_.comm); }));
    return any != 0;
  }

  int perform(const char* why_staged) {
    const bool takes_turn =
        why_staged == nullptr || enqueues_ || (communicator_ != nullptr && launches_pending(*communicator_));
    if (!usage_ && !takes_turn && !needs_request(why_staged) && !asks_for_gpu_buffers()) {
      std::optional<Blocking> blocking;
      if (call_.timing != Timing::nonblocking) blocking.emplace();
      pass_on(call_.pass_to_host(request_));
      if (call_.timing == Timing::blocking) transport::check_error_notices({call_.comm, id_});
      if (call_.timing == Timing::nonblocking && id_.communicator != 0)
        transport::leave_unchecked(*communicator_, id_);
      return MPI_SUCCESS;
    }
    const Lock lock;
    if (takes_turn) team_ = team_of(*communicator_);
    if (call_.timing == Timing::persistent) return make_persistent(why_staged);
    if (call_.timing == Timing::blocking) return run_blocking(why_staged);
    return engine().requests.issue(call_.comm, request_, [&] { return start_nonblocking(why_staged); });
  }

  void join_team(Collective& op, const char* why_staged) const {
    op.team = team_;
    if (why_staged == nullptr)
      op.skips =
          std::allocate_shared<transport::SkipDetector>(RecyclingAllocator<transport::SkipDetector>(), id_);
  }

  // Without a helper, nobody would pass the words of an agreement on later.
  int run_blocking(const char* why_staged) {
    Collective op({call_, shape_, usage_, enqueues_}, id_, true);
    join_team(op, why_staged);
    team_.reset();
    op.has_had_gpu_buffer = op.team && host_streak(*communicator_, call_).broken;
    Sequencer::Turn turn;
    if (op.team) turn.take(op.team->launches);
    if (enqueues_) EnqueuedCall::begin(op);
    deciding_.reset();
    if (op.enqueued && drive_task(agree_to_enqueue(op, turn))) {
      op.run(end_call(op, nullptr));
      return op.wait();
    }
    if (why_staged == nullptr) why_staged = drive_task(select_way(op, turn));
    op.catching([&] {
      if (why_staged == nullptr) return drive_task(by_team(op));
      op.fail(op.refusal);
      const gpu::BlockedInMpi blocked;
      StagedCall staged;
      op.took(Route::staged, why_staged);
      drive_task(staged.launch(op, turn));
      drive_task(staged.finish(op));
    });
    drive([&] { return !op.agreement || op.agreement->complete; });
    if (op.agreement && !op.agreement->was_skipped())
      note_agreement(host_streak(*communicator_, call_), op.agreement->any_has_had_gpu_buffer());
    op.report();
    return op.wait();
  }

  std::unique_ptr<Operation> start_nonblocking(const char* why_staged) {
    const auto staged = std::allocate_shared<StagedCall>(RecyclingAllocator<StagedCall>());
    const auto kept = std::make_shared<KeptArguments>(call_, shape_, std::move(usage_));
    auto op = make_collective(kept, id_, !team_, enqueues_);
    deciding_.reset();
    if (why_staged == nullptr) prepare_for_helper(*op);
    if (!team_ && communicator_ != nullptr && !op->streams_passed()) team_ = team_of(*communicator_);
    join_team(*op, why_staged);
    if (team_) {
      start_in_background(*op, start_call(*op, staged, why_staged));
      if (!op->is_in_background() && staged->refused()) op->throw_if_failed();
    } else {
      drive_task(start_call(*op, staged, why_staged));
    }
    op->run(end_call(*op, staged));
    return op;
  }

  // It may not ask the host MPI about types or groups.
  static void prepare_for_helper(Collective& op) {
    op.group().local();
    op.catching([&] { analyse_types(op.call, op.shape); });
  }

  // Its way is chosen once, and each start has a topic of its own, so that they may come in any order.
  int make_persistent(const char* why_staged) {
    const auto kept = std::make_shared<KeptArguments>(call_, shape_, std::move(usage_));
    const auto starts = std::make_shared<std::uint64_t>(0);
    if (deciding_ && id_.communicator != 0) {
      auto& known = team_of(*communicator_)->starts;
      std::erase_if(known, [](const auto& each) { return each.second.expired(); });
      known[id_.number] = starts;
    }
    deciding_.reset();
    Collective making(kept->get(), id_, true);
    join_team(making, why_staged);
    if (why_staged == nullptr) prepare_for_helper(making);
    Sequencer::Turn turn;
    if (team_) turn.take(team_->launches);
    if (why_staged == nullptr) why_staged = drive_task(select_way(making, turn));
    drive([&] { return turn.has_come(); });
    const bool may_hear_of_failure =
        why_staged != nullptr && asks_for_gpu_buffers() && any_peer_has_gpu_buffers(kept->usage.has_value());
    if (why_staged != nullptr && !kept->usage && !needs_request(why_staged) && !may_hear_of_failure)
      return call_blocking([&] { return call_.pass_to_host(request_); });
    const auto staged = why_staged != nullptr ? std::make_shared<StagedCall>() : nullptr;
    if (staged) staged->make_persistent(making);
    const auto start = [kept, staged, why_staged, starts, id = id_, team = team_,
                        turns = starts_take_turns() ? team_of(*communicator_) : nullptr,
                        agreement = making.agreement]() mutable {
      ++id.start;
      auto op = make_collective(kept, id, staged != nullptr, kept->would_be_enqueued());
      *starts = id.start;
      if (staged) {
        if (turns) op->team = turns;
        const bool has_turn = !turns || turns->launches.empty();
        Task<> launch = start_call(*op, staged, why_staged);
        has_turn && !op->enqueued && op->streams_passed() ? drive_task(std::move(launch))
                                                          : start_in_background(*op, std::move(launch));
      } else {
        op->team = team;
        op->agreement = agreement;
        start_in_background(*op, start_steps(*op, start_by_team));
      }
      op->run(end_call(*op, staged));
      return op;
    };
    return engine().requests.issue_persistent(call_.comm, request_, start);
  }

  // For a call that involves no other rank.
  int in_steps(Steps steps) {
    const Lock lock;
    if (call_.timing == Timing::blocking) {
      Collective op({call_, shape_, usage_, enqueues_}, {}, true);
      if (enqueues_) EnqueuedCall::begin(op);
      drive_task(start_steps(op, steps));
      op.run(end_call(op, nullptr));
      return op.wait();
    }
    const auto start = [steps, kept = std::make_shared<KeptArguments>(call_, shape_, std::move(usage_))] {
      auto op = make_collective(kept, CallId{}, false, kept->would_be_enqueued());
      start_in_background(*op, start_steps(*op, steps));
      op->run(end_call(*op, nullptr));
      return op;
    };
    return call_.timing == Timing::nonblocking
               ? engine().requests.issue(call_.comm, request_, start)
               : engine().requests.issue_persistent(call_.comm, request_, start);
  }

  const Call& call_;
  MPI_Request* request_;
  Shape shape_;
  std::optional<Usage> usage_;
  Communicator* communicator_ = nullptr;
  CallId id_;
  bool enqueues_ = false;
  std::optional<Deciding> deciding_;
  std::shared_ptr<Team> team_;  // null unless the call takes a turn
};

[[gnu::noinline]] int dispatch(const Call& call, Communicator* known, MPI_Request* request) {
  if (known != nullptr && perform_small_call(call, *known)) return MPI_SUCCESS;
  return Dispatch(call, request).run();
}

Task<> launch_barrier(std::shared_ptr<Team> team, MPI_Comm comm, std::shared_ptr<MPI_Request> request) {
  Sequencer::Turn turn;
  turn.take(team->launches);
  const Obligation launch;
  co_await mpi_thread();
  co_await turn.comes();
  pass_on(PMPI_Ibarrier(comm, request.get()));
}

Task<> end_barrier(Operation& op, std::shared_ptr<MPI_Request> request) { co_await op.end_of(*request); }

std::unique_ptr<Operation> start_barrier(std::shared_ptr<Team> team, MPI_Comm comm) {
  const auto hosts = std::make_shared<MPI_Request>(MPI_REQUEST_NULL);
  auto op = make_operation(end_barrier, hosts);
  spawn_now(op->in_background(launch_barrier(std::move(team), comm, hosts)));
  return op;
}

}  // namespace

int perform(const Call& call, MPI_Request* request) {
  if (call.reduces() && call.receive.type == MPI_BYTE &&
      (call.receive.counts.varies() || call.receive.counts.as<MPI_Count>() > 0))
    compat::refuse_arithmetic_on_disguised_arrays(call.op, {call.send.pointer, call.receive.pointer});
  if (call.comm == MPI_COMM_NULL) return call.pass_to_host(request);
  Communicator* const communicator = Communicator::if_known(call.comm);
  if (communicator == nullptr || !is_like_last_small_call(call, *communicator))
    return dispatch(call, communicator, request);
  const Blocking blocking;
  const CallId id = communicator->name_call();
  if (const int code = call.pass_to_host(); code != MPI_SUCCESS) {
    uncount_if_refused(*communicator, code);
    pass_on(code);
  }
  transport::check_error_notices({call.comm, id});
  return MPI_SUCCESS;
}

bool will_be_refused(const Call& call) {
  if (call.comm == MPI_COMM_NULL) return true;
  const Shape shape(call);
  return is_malformed(call, shape) || try_arguments(call, shape) != MPI_SUCCESS;
}

int ibarrier(MPI_Comm comm, MPI_Request* request) {
  Communicator* const communicator = Communicator::if_known(comm);
  if (communicator == nullptr || !launches_pending(*communicator)) return PMPI_Ibarrier(comm, request);
  const Lock lock;
  return engine().requests.issue(comm, request, [&] { return start_barrier(team_of(*communicator), comm); });
}

int persistent_barrier(MPI_Comm comm, MPI_Request* request, const std::function<int()>& native) {
  pass_on(native());
  if (!host_mpi_matches_starts_in_order()) return MPI_SUCCESS;
  pass_on(PMPI_Request_free(request));
  const Lock lock;
  return engine().requests.issue_persistent(
      comm, request, [comm, team = team_of(Communicator::of(comm))] { return start_barrier(team, comm); });
}

}  // namespace ferry::coll
