#include "coll/nccl.hpp"

#include "coll/nccl_call.hpp"
#include "coll/selection.hpp"
#include "coll/tree.hpp"
#include "compat/nccl_network.hpp"
#include "gpu/context.hpp"
#include "support/settings.hpp"
#include "transport/agreement.hpp"
#include "transport/stream/launch_queue.hpp"

namespace ferry::coll {
namespace {

Choice agreed_choice() { return static_cast<Choice>(engine().job.agreed().nccl); }

// NCCL can deadlock when a process runs two of its collectives at once.
class NcclTurn : Immovable {
 public:
  NcclTurn() : held_(!std::exchange(taken, true)) {}
  ~NcclTurn() { taken = taken && !held_; }

  bool held() const { return held_; }

 private:
  static inline bool taken = false;
  bool held_;
};

// Known once NCCL has started between nodes.
bool nccl_is_on_slower_network = false;

// Even a slow NCCL is better than none for a call that only it can capture.
bool host_mpi_is_faster(const Collective& op) {
  return nccl_is_on_slower_network && !op.group().on_one_node() && !op.refusal;
}

// A rank that fails must tell the others, or they would wait inside NCCL for ever.
void send_nccl_notices(const Collective& op) {
  for (int member = 0; member < op.group().size(); ++member) {
    if (member != op.group().me())
      transport::send(&op, op.group().job_rank(member), strand(op.topic(), Strand::nccl));
  }
}

// A step of setting NCCL up, and whether it worked on all. Its failure is no failure of the collective's.
template <class Start>
Task<bool> set_up(Collective& op, Start start) {
  const auto deadline = std::chrono::steady_clock::now() + tuning::nccl_start_patience;
  transport::Inbox notices(strand(op.topic(), Strand::nccl));
  std::uint64_t failed = 0;
  try {
    start();
    co_await Until([&] {
      if (std::chrono::steady_clock::now() > deadline) throw Error(Fault::device, "NCCL did not start");
      return op.team->nccl->done() || notices.has_empty_message(op);
    });
  } catch (const std::exception& error) {
    say_once("nccl", std::string(error.what()) +
                         "; collectives will do without NCCL. NCCL_DEBUG=WARN shows the cause");
    send_nccl_notices(op);
    failed = 1;
  }
  failed = co_await transport::agree(op, op.group(), op.topic(), failed);
  co_return failed == 0;
}

Task<bool> start_nccl(Collective& op) {
  Team& team = *op.team;
  const auto create = [&] {
    team.end_nccl();
    team.nccl = std::make_unique<gpu::Nccl>(*op.context());
    if (op.shape.rank == 0) team.nccl->make_id();
  };
  const bool created = co_await set_up(op, create);
  if (!created) co_return false;
  const Tree tree(own_group(op), 0);
  const layout::Buffer id(address_of(team.nccl->id().data()), sizeof(gpu::Nccl::Id));
  Moves moves;
  co_await pass_down(op, op.topic(), tree, id, moves);
  co_await move_in_pairs(op, op.topic(), moves);
  const auto join = [&] { team.nccl->join(op.shape.size, op.shape.rank); };
  const bool joined = co_await set_up(op, join);
  co_return joined;
}

// Whether any rank finds that the NCCL which has just started would be the slower way.
Task<bool> any_prefers_host_mpi(Collective& op) {
  if (agreed_choice() != Choice::automatic || op.group().on_one_node()) co_return false;
  nccl_is_on_slower_network = unlocked(compat::nccl_lacks_host_mpi_network);
  if (host_mpi_is_faster(op))
    say_once(
        "nccl-network",
        "NCCL does not use the host MPI's RDMA network, so collectives between nodes will do without it. "
        "NCCL_DEBUG=INFO shows its network, and FERRY_NCCL=on uses it all the same");
  const std::uint64_t any =
      co_await transport::agree(op, op.group(), op.topic(), host_mpi_is_faster(op) ? 1 : 0);
  co_return any != 0;
}

// What a rank says of its part, before NCCL is given a call.
struct NcclWord {
  static constexpr std::uint64_t unable = 1, unstarted = 2, unconnected = 4, on_stream = 8, in_graph = 16,
                                 not_in_graph = 32;
};

// Returns whether NCCL is ready for the call, which is the same on every rank. `words` are those of all.
Task<bool> prepare_nccl(Collective& op, const gpu::Nccl::Call& call, std::uint64_t words) {
  Team& team = *op.team;
  bool works = true;
  bool is_slower = false;
  if ((words & NcclWord::unstarted) != 0) {
    works = co_await start_nccl(op);
    if (works) is_slower = co_await any_prefers_host_mpi(op);
  }
  const auto connect = [&] { team.nccl->connect(call, (words & NcclWord::on_stream) != 0); };
  if (works && !is_slower) works = co_await set_up(op, connect);
  team.nccl_refused = !works || op.failed();
  const bool ready = !team.nccl_refused && !is_slower;
  if (!ready) team.end_nccl();
  co_return ready;
}

Task<> run_to_end(Collective& op, const gpu::Nccl::Call& call, const gpu::UserStream* stream) {
  transport::Inbox inbox(strand(op.topic(), Strand::nccl));
  OperationContext heard;  // the agreement below fails this operation
  op.team->nccl->start(call, stream);
  co_await Until([&] {
    bool done = true;
    op.attempt([&] { done = op.team->nccl->done(); });
    return done || inbox.has_empty_message(heard);
  });
  if (op.failed()) send_nccl_notices(op);
  co_await transport::agree(op, op.group(), op.topic());
}

}  // namespace

// Left to itself, Ferry keeps NCCL to blocking calls: its kernels spin until every rank has
// launched its own, which an application's cudaFree could prevent.
bool may_use_nccl(Collective& op) {
  const Call& call = op.call;
  const bool has_it =
      call.kind == Kind::bcast || call.kind == Kind::reduce || call.kind == Kind::allreduce ||
      ((call.kind == Kind::allgather || call.kind == Kind::reduce_scatter) && !call.receive.counts.varies());
  if (!has_it || op.shape.inter || op.team->nccl_refused || op.context() == nullptr ||
      !op.context()->is_primary())
    return false;
  const bool wanted = agreed_choice() == Choice::on ||
                      (agreed_choice() == Choice::automatic && call.timing == Timing::blocking &&
                       (common_bytes(call, op.shape) >= settings().nccl_threshold ||
                        (op.stream && !op.group().on_one_node())) &&
                       !gpu::shared_with_other_ranks(op.context()->gpu()) && !host_mpi_is_faster(op));
  return wanted && unlocked(gpu::Nccl::installed);
}

Task<bool> run_by_nccl_if_agreed(Collective& op) {
  co_await Until([&] { return !op.agreement || op.agreement->rules_out_nccl() || op.agreement->complete; });
  bool served = false;
  if (op.agreement && !op.agreement->rules_out_nccl()) served = co_await run_by_nccl(op);
  co_return served;
}

Task<bool> run_by_nccl(Collective& op) {
  Team& team = *op.team;
  const NcclTurn turn;
  std::optional<gpu::Nccl::Call> call;
  op.attempt([&] { call = nccl_call_for(op); });
  const bool captures = op.stream && op.stream->is_capturing();
  const bool enqueues =
      op.stream && op.stream->is_shared() && !op.stream->is_barred() && &op.stream->context() == op.context();
  if (op.stream && !enqueues && !captures) op.attempt([&] { op.follow_streams(); });
  if (!enqueues) co_await op.streams();
  const bool able = call && turn.held() && !team.nccl_refused && !op.failed() && (enqueues || !captures);
  const bool started = team.nccl && &team.nccl->context() == op.context();
  const bool connected = able && started && team.nccl->is_connected_for(*call, enqueues);
  const std::uint64_t own = (able ? 0 : NcclWord::unable) | (started ? 0 : NcclWord::unstarted) |
                            (connected ? 0 : NcclWord::unconnected) | (enqueues ? NcclWord::on_stream : 0) |
                            (captures ? NcclWord::in_graph : NcclWord::not_in_graph);
  const std::uint64_t words = co_await transport::agree(op, op.group(), op.topic(), own);
  constexpr std::uint64_t partly_captured = NcclWord::in_graph | NcclWord::not_in_graph;
  if ((words & NcclWord::unable) != 0 || (words & partly_captured) == partly_captured) co_return false;
  // NCCL's kernel waits for the peers', which may come after gets of this rank's puts.
  if (enqueues) transport::launch_queued_copies();
  bool ready = true;
  if ((words & NcclWord::unconnected) != 0) ready = co_await prepare_nccl(op, *call, words);
  if (!ready) co_return false;
  op.took(Route::nccl, agreed_choice() == Choice::on ? "FERRY_NCCL is on" : "each rank has a GPU of its own");
  co_await run_to_end(op, *call, enqueues ? &*op.stream : nullptr);
  team.nccl_refused = op.failed();
  if (team.nccl_refused) team.end_nccl();
  co_return true;
}

}  // namespace ferry::coll
