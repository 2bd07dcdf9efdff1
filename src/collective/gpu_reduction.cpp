#include "collective/gpu_reduction.hpp"

#include "collective/host_reduction.hpp"
#include "collective/widening.hpp"
#include "datatype/arithmetic.hpp"
#include "support/settings.hpp"
#include "team/moves.hpp"
#include "team/node_reduction.hpp"

namespace ferry::collective {
namespace {

using team::Scope;
using team::Task;

// What a rank says of its part. Any of the first three rules kernels out.
constexpr std::uint64_t no_kernel = 1, not_on_gpu = 2, no_mapping = 4, needs_rounds = 8;

gpu::Fold fold_of(Kind kind) {
  if (kind == Kind::scan) return gpu::Fold::inclusive;
  return kind == Kind::exscan ? gpu::Fold::exclusive : gpu::Fold::total;
}

// Where a rank's buffers cannot be reduced as they lie, and on each node's leader when there are
// several, the elements pass through scratch memory, a round at a time.
class GpuReduction {
 public:
  GpuReduction(Part& part, const Vectors& vectors)
      : part_(part), effort_(part.effort), team_(effort_.team()), vectors_(vectors) {}

  Task<bool> run() {
    std::uint64_t word = 0;
    effort_.attempt([&] { word = prepare(); });
    word =
        co_await effort_.vote(Scope::node, word, effort_.context() != nullptr ? effort_.context()->gpu() : 0);
    const team::Seating seating(team_);
    if (team_.has_levels()) word = co_await effort_.vote(Scope::team, word);
    if (effort_.failed() || (word & ~needs_rounds) != 0) co_return give_up(word);
    if (team_.has_levels()) co_await meet_leaders();
    const std::size_t step = word == needs_rounds ? per_round() : vectors_.count;
    for (std::size_t first = 0; first < vectors_.count; first += step) {
      const Range range{first, std::min(first + step, vectors_.count)};
      const bool reduced = co_await round(seating, range);
      // The host can begin again, unless earlier rounds have overwritten the input.
      if (!reduced && first > 0 && part_.call.send.in_place())
        effort_.fail(Fault::device, "the driver stopped mapping a peer's GPU memory");
      if (!reduced) co_return give_up(no_mapping);
    }
    if (word == needs_rounds) co_await effort_.vote(Scope::team);
    effort_.took(team_.has_levels() ? Route::levels : Route::ipc,
                 team_.has_levels() ? "kernels on each node, and the host MPI between nodes"
                                    : "one kernel on each GPU");
    co_return true;
  }

 private:
  std::size_t element_bytes() const { return narrow<std::size_t>(vectors_.type->extent); }
  std::size_t per_round() const {
    return narrow<std::size_t>(team::Effort::terms().round_bytes) / element_bytes();
  }
  bool leads() const { return team_.leaders() != MPI_COMM_NULL; }
  bool lies_well(const layout::Buffer& buffer) const {
    return buffer.bytes() == 0 ||
           (kernel_can_reduce(buffer, *vectors_.type) && team::can_show(buffer, effort_.context()));
  }

  std::uint64_t prepare() {
    const Call& call = part_.call;
    const auto arithmetic = datatype::arithmetic_of(call.receive.type, call.op);
    if (!arithmetic || team_.mates().size() > gpu::max_members) return no_kernel;
    arithmetic_ = *arithmetic;
    if (!vectors_.input.all_on_gpu() || (!vectors_.share.empty() && !vectors_.output.all_on_gpu()))
      return not_on_gpu;
    if (!effort_.context()->kernels().available()) return no_kernel;
    if (team_.ipc_refused || !settings().allow_ipc) return no_mapping;
    const bool overwrites_input = call.send.in_place() && vectors_.share.first > 0 && !vectors_.share.empty();
    bounces_ = overwrites_input || !lies_well(vectors_.input) || !lies_well(vectors_.output);
    if (!bounces_ && !leads()) return 0;
    const std::size_t most = std::min(vectors_.count, per_round());
    scratch_ = team::Scratch::near(most * element_bytes(), effort_.context());
    return scratch_.on_gpu() ? needs_rounds : no_mapping;
  }

  bool give_up(std::uint64_t word) {
    const char* why = "the GPU buffers cannot be mapped by a peer";
    if ((word & not_on_gpu) != 0) why = "some buffers are on the host";
    if ((word & no_kernel) != 0) why = "no kernel computes this operation on this type";
    effort_.took(Route::staged, why);
    return false;
  }

  Task<> meet_leaders() {
    Call call = part_.call;
    const bool rooted = call.kind == Kind::reduce;
    int node = 0;
    if (leads() && rooted && team_.seat_of(call.root)) PMPI_Comm_rank(team_.leaders(), &node);
    if (rooted) {
      const std::uint64_t roots_node = co_await effort_.vote(Scope::team, narrow<std::uint64_t>(node));
      call.root = narrow<int>(roots_node);
    }
    call.kind = rooted ? Kind::reduce : Kind::allreduce;
    call.comm = team_.leaders();
    if (leads())
      effort_.attempt([&] {
        between_nodes_.emplace(call, *vectors_.type, std::min(vectors_.count, per_round()),
                               effort_.context());
      });
  }

  Task<> copy_whole(const layout::Buffer& from, const layout::Buffer& to) {
    co_await effort_.gate_open();
    gpu::Completion completion;
    effort_.copy({from}, {to}, to.bytes(), completion);
    co_await effort_.end_of(completion);
  }

  Task<bool> round(const team::Seating& seating, Range range) {
    const Range wanted = vectors_.share.within(range);
    Range kept = wanted.counted_from(range.first);
    if (team_.has_levels()) kept = {0, leads() ? range.size() : 0};
    const layout::Buffer scratch = scratch_.holding(vectors_.type->times(narrow<std::int64_t>(range.size())));
    const layout::Buffer input = vectors_.input_for(range);
    const layout::Buffer output = vectors_.output_for(wanted);
    const team::Contribution contribution{
        arithmetic_,
        fold_of(part_.call.kind),
        element_bytes(),
        range.size(),
        bounces_ ? scratch : input,
        kept.first,
        kept.end,
        bounces_ || team_.has_levels() ? vectors_.slice(scratch, kept) : output};
    if (bounces_) co_await copy_whole(input, scratch);
    const bool reduced = co_await team::reduce_on_node(effort_, seating, contribution);
    if (!reduced) co_return false;
    if (team_.has_levels()) {
      co_await finish_between_nodes(range, scratch, output);
    } else if (bounces_) {
      co_await copy_whole(contribution.output, output);
    }
    co_return true;
  }

  Task<> finish_between_nodes(Range range, const layout::Buffer& totals, const layout::Buffer& output) {
    team::Moves moves;
    if (leads()) {
      const bool receives = part_.call.kind != Kind::reduce || team_.seat_of(part_.call.root);
      const Vectors in_place{vectors_.type, range.size(), totals, {0, receives ? range.size() : 0}, totals};
      co_await between_nodes_->run(effort_, in_place, between_nodes_->chunks_for(range.size()));
      for (const int mate : team_.mates()) {
        const Range theirs = share_of(part_, mate, vectors_.count).within(range);
        if (!theirs.empty())
          moves.out.push_back({vectors_.slice(totals, theirs.counted_from(range.first)), mate});
      }
    }
    if (output.bytes() > 0) moves.in.push_back({output, team_.mates().front()});
    co_await team::carry_out(effort_, moves);
  }

  Part& part_;
  team::Effort& effort_;
  team::Team& team_;
  const Vectors& vectors_;
  gpu::Arithmetic arithmetic_{};
  bool bounces_ = false;
  team::Scratch scratch_;
  std::optional<HostReduction> between_nodes_;
};

}  // namespace

Task<bool> reduce_on_gpus(Part& part, const Vectors& vectors) {
  const team::Team& team = part.effort.team();
  // Between nodes the order of ranks is lost, and a 16-bit float would be rounded twice.
  const bool goes_by_levels =
      team.has_levels() && fold_of(part.call.kind) == gpu::Fold::total && !half_reduced(part.call);
  if (part.shape.inter || !(team.on_one_node() || goes_by_levels)) {
    part.effort.took(Route::staged,
                     part.shape.inter ? "between two groups" : "the ranks are on several nodes");
    co_return false;
  }
  GpuReduction reduction(part, vectors);
  const bool reduced = co_await reduction.run();
  co_return reduced;
}

}  // namespace ferry::collective
