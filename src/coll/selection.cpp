#include "coll/selection.hpp"

#include "coll/nccl.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/context.hpp"
#include "runtime/blocking.hpp"
#include "support/settings.hpp"
#include "transport/agreement.hpp"

namespace ferry::coll {
namespace {

// What a rank says of its part.
constexpr std::uint64_t needs_ferry = 1, is_large = 2, launches_anyway = 4, repeats_neighbor = 8,
                        no_nccl = 16, had_gpu_buffer = 32, lacks_neighbor_order = 64, needs_host_mpi = 128;

// Above those lie a hash of a broadcast's length and its complement. Once the words are joined, a bit is set
// in both only if lengths differ.
constexpr unsigned length_bits = 24;
constexpr std::uint64_t length_mask = (std::uint64_t{1} << length_bits) - 1;
constexpr const char* lengths_differ = "the ranks' lengths differ, which is the host MPI's to judge";

std::uint64_t length_word(const Collective& op) {
  if (!compat::checks_broadcast_lengths || op.call.kind != Kind::bcast || op.shape.inter) return 0;
  const std::uint64_t hash = subtopic(0, common_bytes(op.call, op.shape).value_or(0)) & length_mask;
  return (hash << length_bits | (hash ^ length_mask)) << (64 - 2 * length_bits);
}

bool has_different_lengths(std::uint64_t words) {
  return (words & transport::SkipDetector::word) != 0 ||
         (words >> (64 - length_bits) & words >> (64 - 2 * length_bits)) != 0;
}

std::size_t threshold(bool on_one_node) {
  return narrow<std::size_t>(engine().job.agreed().collective_threshold) *
         (on_one_node ? 1 : tuning::threshold_factor_across_nodes);
}

bool is_habitual(const Collective& op) {
  return op.call.among_neighbors() && !op.group().on_one_node() && op.call.timing != Timing::persistent;
}

// An agreement across all nodes would cost a halo exchange its locality. Either way is right for any
// memory, so once the result has settled it is checked only now and then.
bool follows_habit(const Collective& op) {
  unsigned& streak = op.team->neighbor_habit.streak;
  return is_habitual(op) && ++streak > tuning::calls_to_form_habit &&
         streak % tuning::calls_per_habit_check != 0;
}

bool must_know_order(const Call& call) {
  return call.among_neighbors() && call.timing == Timing::nonblocking &&
         !engine().job.all_have(Threading::raised);
}

// What would keep the helper threads from finishing a call that returns before its end.
std::uint64_t obstacles(Collective& op) {
  const Call& call = op.call;
  const Job& job = engine().job;
  if (call.timing == Timing::blocking || job.all_have(Threading::multiple)) return 0;
  if (call.reduces() && op.shape.send_blocks + op.shape.receive_blocks > 0 &&
      !datatype::host_arithmetic_of(call.receive.type, call.op))
    return needs_host_mpi;
  return must_know_order(call) && !op.team->neighbor_order.knows(form_of(call)) ? lacks_neighbor_order : 0;
}

// Until the communicator has seen a GPU buffer, a non-blocking call on host memory does not wait to hear of
// one.
std::uint64_t own_word(Collective& op, bool has_turn) {
  std::uint64_t word = (op.shape.neighbors.repeat() ? repeats_neighbor : 0) |
                       (may_use_nccl(op) ? 0 : no_nccl) | (op.has_had_gpu_buffer ? had_gpu_buffer : 0) |
                       length_word(op);
  op.catching([&] { word |= obstacles(op); });
  const bool nonblocking = op.call.timing == Timing::nonblocking;
  if (nonblocking &&
      (op.id.number <= op.team->launch_until || (!op.usage && !op.team->has_used_gpu && has_turn)))
    word |= launches_anyway;
  if (!op.usage) return word;
  const std::size_t least = threshold(op.group().on_one_node());
  const bool large = nonblocking || is_habitual(op) || common_bytes(op.call, op.shape) ||
                     op.usage->largest_piece >= least || op.usage->bytes / tuning::many_blocks >= least;
  return word | needs_ferry | (large ? is_large : 0);
}

Task<> agree_on_way(std::shared_ptr<Agreement> agreement, std::shared_ptr<Team> team,
                    std::shared_ptr<Group> group, Topic topic,
                    std::shared_ptr<transport::SkipDetector> skips) {
  if (!group->on_one_node()) co_await mpi_thread();
  const std::uint64_t word =
      co_await transport::agree(agreement->context, *group, topic, agreement->words, {}, skips.get());
  if ((word & needs_ferry) != 0) team->has_used_gpu = true;
  if ((word & repeats_neighbor) != 0) team->repeats_neighbors = true;
  note_peer_wait();
  agreement->words = word;
  agreement->complete = true;
}

bool agrees_in_one_step(const Collective& op) {
  return op.call.timing == Timing::blocking && !op.call.among_neighbors() && op.group().on_one_node() &&
         std::cmp_less_equal(op.group().size(), tuning::agreement_radix);
}

// If no rank's buffers need more talk than that, the same messages say where they are.
Task<const char*> agreed_way_and_gpus(Collective& op, Sequencer::Turn& turn) {
  struct Statement {
    std::uint64_t word, gpu;
  };
  Statement own{own_word(op, true), 0};
  const bool large = (own.word & is_large) != 0;
  op.attempt([&] {
    if (large && op.has_plain_buffers() && !op.team->ipc_refusal.lasts() && settings().allow_ipc &&
        (!op.call.reduces() || op.context()->kernels().available()))
      own.gpu = op.context()->gpu();
  });
  const auto agreement = std::allocate_shared<Agreement>(RecyclingAllocator<Agreement>());
  const RecycledVector<Statement> all = co_await transport::allgather_on_node(
      agreement->context, op.group(), op.topic(), own, large ? &op.dependency : nullptr, op.skips.get());
  note_peer_wait();
  if (op.skips->any_skipped()) agreement->words |= transport::SkipDetector::word;
  op.plain_gpus.reserve(all.size());
  for (const Statement& each : all) {
    agreement->words |= each.word;
    op.plain_gpus.push_back(each.gpu);
  }
  if (std::ranges::count(op.plain_gpus, 0) > 0) op.plain_gpus.clear();
  if ((agreement->words & needs_ferry) != 0) op.team->has_used_gpu = true;
  agreement->complete = true;
  op.agreement = agreement;
  op.fail(agreement->context.error());
  if ((agreement->words & is_large) == 0 && !agreement->context.failed()) co_return too_small;
  if (has_different_lengths(agreement->words) && !agreement->context.failed()) co_return lengths_differ;
  turn.release();
  co_return nullptr;
}

Task<const char*> agreed_way(Collective& op, bool has_turn) {
  const Team& team = *op.team;
  std::uint64_t word = own_word(op, has_turn);
  const auto agreement = std::allocate_shared<Agreement>(RecyclingAllocator<Agreement>());
  agreement->words = word;
  op.agreement = agreement;
  spawn_now(agree_on_way(agreement, op.team, op.shared_group, strand(op.topic(), Strand::agreement),
                         std::move(op.skips)));
  LaunchReminder reminder;
  co_await Until([&] {
    if (op.call.timing == Timing::nonblocking && Obligation::is_due() && may_call_mpi())
      reminder.poll(op.id.communicator);
    word |= agreement->words;
    if (team.promised_after < op.id.number && op.id.number <= team.promised_until) word |= launches_anyway;
    return agreement->complete || (word & (launches_anyway | needs_host_mpi)) != 0;
  });
  op.fail(agreement->context.error());
  if (agreement->context.failed()) co_return nullptr;
  if ((word & needs_host_mpi) != 0)
    co_return "only the host MPI can compute this operation outside the program's calls";
  if ((word & launches_anyway) != 0) co_return "a rank with only host buffers did not wait for the others";
  if (has_different_lengths(word)) co_return lengths_differ;
  co_return (word & is_large) != 0 ? nullptr : too_small;
}

Task<const char*> agreed_or_habitual_way(Collective& op, Sequencer::Turn& turn) {
  Team& team = *op.team;
  if (is_habitual(op)) co_await turn.comes();
  const char* why_not = team.neighbor_habit.by_team ? nullptr : "earlier calls had no GPU buffer";
  if (!follows_habit(op)) {
    why_not = co_await agreed_way(op, turn.has_come());
    if (is_habitual(op) && team.neighbor_habit.by_team != (why_not == nullptr))
      team.neighbor_habit = {why_not == nullptr, 0};
  }
  const bool is_persistent = op.call.timing == Timing::persistent;  // and so may yet be enqueued
  if (why_not != nullptr && !is_persistent) co_return why_not;
  const bool lacks_order = op.agreement && (op.agreement->words & lacks_neighbor_order) != 0;
  if (op.call.among_neighbors() && team.repeats_neighbors && (lacks_order || !must_know_order(op.call))) {
    MPI_Request* const trial = co_await try_neighbor_order(op, turn);
    if (lacks_order) co_return "Ferry has yet to learn the host MPI's order of repeated neighbours";
    if (why_not == nullptr) turn.release();
    co_await op.end_of(*trial);
  }
  if (why_not != nullptr) co_return why_not;
  turn.release();
  co_return nullptr;
}

}  // namespace

Task<MPI_Request*> try_neighbor_order(Collective& op, const Sequencer::Turn& turn) {
  co_await turn.comes();
  co_await mpi_thread();
  const Neighbors& neighbors = op.shape.neighbors;
  compat::NeighborOrder& order = op.team->neighbor_order;
  const auto form = form_of(op.call);
  MPI_Request* trial = nullptr;
  const auto learn = [&] {
    trial = &order.learn(op.call.comm, neighbors.sources.size() + neighbors.destinations.size(), form);
    return MPI_SUCCESS;
  };
  // This rank's word in the agreement may have yet to leave.
  form.blocking && !order.has_tried(form) ? call_blocking(learn) : learn();
  co_return trial;
}

bool Agreement::rules_out_nccl() const { return (words & no_nccl) != 0; }

bool Agreement::was_skipped() const { return (words & transport::SkipDetector::word) != 0; }

bool Agreement::any_has_had_gpu_buffer() const { return (words & had_gpu_buffer) != 0; }

bool needs_agreement(const Call& call, const Shape& shape, std::optional<std::size_t> bytes,
                     bool on_one_node) {
  if (!bytes || *bytes >= threshold(on_one_node)) return true;
  const bool is_one_block = call.kind != Kind::bcast && !call.reduces() && !call.receive.counts.varies();
  return is_one_block &&
         *bytes * narrow<std::size_t>(shape.size) / tuning::many_blocks >= threshold(on_one_node);
}

Task<const char*> select_way(Collective& op, Sequencer::Turn& turn) {
  return agrees_in_one_step(op) ? agreed_way_and_gpus(op, turn) : agreed_or_habitual_way(op, turn);
}

}  // namespace ferry::coll
