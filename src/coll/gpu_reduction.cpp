#include "coll/gpu_reduction.hpp"

#include "coll/buffer_exchange.hpp"
#include "coll/tree_reduction.hpp"
#include "coll/widening.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/context.hpp"
#include "staging/chunk_pipeline.hpp"
#include "support/settings.hpp"
#include "transport/agreement.hpp"

namespace ferry::coll {
namespace {

// What a rank tells its node. Any of the first three rules kernels out there.
constexpr std::uint64_t no_kernel = 1, not_on_gpu = 2, no_mapping = 4, needs_chunks = 8;
struct Readiness {
  std::uint64_t word, gpu;
};

gpu::Fold fold_of(Kind kind) {
  if (kind == Kind::scan) return gpu::Fold::inclusive;
  return kind == Kind::exscan ? gpu::Fold::exclusive : gpu::Fold::total;
}

// Where a worker's share begins. Shares are whole packs of any element.
std::size_t start_of_share(std::size_t count, std::size_t worker, std::size_t workers) {
  return std::min(count, round_up(divide_up(count, workers), gpu::pack_bytes) * worker);
}

// Where a rank's buffers cannot be reduced as they lie, and on each node's leader when there are several,
// the elements pass through scratch memory, a chunk at a time. So while one chunk is between nodes, the
// next is being reduced on them. A node that cannot use kernels finds that out, and makes up for it, by
// itself.
class GpuReduction {
 public:
  GpuReduction(Collective& op, const Vectors& vectors)
      : op_(op),
        group_(op.group()),
        vectors_(vectors),
        levels_(!group_.on_one_node()),
        leads_(levels_ && group_.own_index() == 0) {}

  Task<bool> run() {
    if (op_.plain_gpus.empty() || op_.call.kind == Kind::reduce_scatter) {
      co_await meet();
    } else {
      word_ = find_kernel() ? 0 : no_kernel;
      workers_.emplace(op_.plain_gpus);
    }
    if (!levels_ && !uses_kernels()) co_return give_up();
    Task<> chunks =
        !levels_ && word_ == 0
            ? reduce_on_node(op_.topic(), vectors_, {0, vectors_.count})
            : staging::pipeline(chunking(), [this](staging::Chunk& chunk) { return reduce_chunk(chunk); });
    co_await chunks;
    op_.took(levels_ ? Route::levels : Route::ipc,
             levels_ ? "kernels on each node, and trees between nodes" : "one kernel on each GPU");
    if (!uses_kernels() || refused_) give_up();
    co_return true;
  }

 private:
  std::size_t element_bytes() const { return narrow<std::size_t>(vectors_.type->extent); }
  bool uses_kernels() const { return (word_ & ~needs_chunks) == 0; }

  Task<> meet() {
    Readiness own{no_mapping, op_.context() != nullptr ? op_.context()->gpu() : 0};
    op_.attempt([&] { own.word = prepare(); });
    const RecycledVector<Readiness> node =
        co_await transport::allgather_on_node(op_, group_, op_.topic(), own, &op_.dependency);
    RecycledVector<std::uint64_t> gpus;
    for (const Readiness& each : node) {
      word_ |= each.word;
      gpus.push_back(each.gpu);
    }
    workers_.emplace(gpus);
  }

  bool find_kernel() {
    const auto arithmetic = datatype::arithmetic_of(op_.call.receive.type, op_.call.op);
    if (arithmetic) arithmetic_ = *arithmetic;
    return arithmetic && group_.local().size() <= gpu::max_members;
  }

  staging::Chunking chunking() const {
    const std::size_t count = vectors_.count;
    if (levels_)
      return {count, std::max<std::size_t>(1, chunk_bytes_for(count * element_bytes()) / element_bytes()),
              tuning::collective_chunks};
    return {count, narrow<std::size_t>(engine().job.agreed().round_bytes) / element_bytes(), 1};
  }

  std::uint64_t prepare() {
    const auto lies_well = [&](const layout::Buffer& buffer) {
      return buffer.bytes() == 0 ||
             (kernel_can_reduce(buffer, *vectors_.type) && can_be_mapped(buffer, op_.context()));
    };
    if (!find_kernel()) return no_kernel;
    if (!vectors_.input.all_on_gpu() || (!vectors_.share.empty() && !vectors_.output.all_on_gpu()))
      return not_on_gpu;
    if (!op_.context()->kernels().available()) return no_kernel;
    if (op_.team->ipc_refusal.lasts() || !settings().allow_ipc) return no_mapping;
    const bool overwrites_input =
        op_.call.send.in_place() && vectors_.share.first > 0 && !vectors_.share.empty();
    bounces_ = overwrites_input || !lies_well(vectors_.input) || !lies_well(vectors_.output);
    return bounces_ ? needs_chunks : 0;
  }

  bool give_up() {
    const char* why = "the GPU buffers cannot be mapped by a peer";
    if ((word_ & not_on_gpu) != 0) why = "some buffers are on the host";
    if ((word_ & no_kernel) != 0) why = "no kernel computes this operation on this type";
    op_.took(Route::staged, why);
    return false;
  }

  // `chunk` holds this rank's input and output on the node, counted like the whole vector.
  Task<> reduce_chunk(staging::Chunk& chunk) {
    const Topic topic = strand(op_.topic(), Strand::chunks, chunk.index);
    const Range range{chunk.position, chunk.position + chunk.size};
    const Range wanted = vectors_.share.within(range);
    const bool has_scratch = bounces_ || leads_;
    staging::Block block = co_await chunk.take(op_, has_scratch ? range.size() * element_bytes() : 0,
                                               op_.context(), staging::Chunk::From::device);
    layout::Buffer scratch;
    op_.attempt([&] { scratch = block.view(vectors_.type->times(narrow<std::int64_t>(range.size()))); });
    const layout::Buffer input = vectors_.input_for(range);
    const layout::Buffer output = vectors_.output_for(wanted);
    Vectors on_node{vectors_.type, vectors_.count, bounces_ ? scratch : input, wanted, output, range.first};
    if (levels_) on_node.share = leads_ ? range : Range{};
    if (has_scratch || levels_)
      on_node.output = vectors_.slice(scratch, on_node.share.counted_from(range.first));

    co_await op_.streams();
    Task<> bounce = op_.copy({input}, {scratch}, bounces_ ? input.bytes() : 0);
    co_await bounce;
    co_await reduce_on_node(topic, on_node, range);
    // In place, this chunk's result may overwrite an earlier one's input.
    co_await chunk.in_order();
    Task<> rest = levels_ ? finish_between_nodes(topic, range, scratch, output)
                          : op_.copy({on_node.output}, {output}, bounces_ ? output.bytes() : 0);
    co_await rest;
  }

  Task<> reduce_on_node(Topic topic, const Vectors& own, Range range) {
    if (uses_kernels()) {
      const Range kept = own.share.counted_from(range.first);
      RecycledVector<OfferedBuffer> offered;
      offered.reserve(2 * workers_->all().size());
      for (const std::size_t worker : workers_->all()) {
        offered.push_back({{0, 0, range.size()}, &own.input, worker});
        if (!kept.empty()) offered.push_back({{1, kept.first, kept.end}, &own.output, worker});
      }
      const Launch launch = [this, &own](auto& mapped, gpu::Completion& completion) {
        launch_kernel(own.input, mapped, completion);
      };
      const bool reduced = co_await exchange_buffers(op_, topic, *workers_, offered, launch);
      if (reduced) co_return;
      refused_ = true;
    }
    const TreeReduction instead{Members::listed(group_.local(), group_.me()),
                                levels_ ? Kind::reduce : op_.call.kind, levels_ ? 0 : op_.call.root, own,
                                range};
    co_await reduce_along_trees(op_, topic, instead);
  }

  // A role gives the elements that its buffer holds.
  void launch_kernel(const layout::Buffer& input, const RecycledVector<MappedBuffer>& mapped,
                     gpu::Completion& completion) {
    const RecycledVector<std::size_t>& workers = workers_->all();
    const auto place = narrow<std::size_t>(std::ranges::find(workers, group_.own_index()) - workers.begin());
    const std::size_t count = input.bytes() / vectors_.type->layout.bytes();
    const std::size_t padding = count * element_bytes() - input.layout().span();
    gpu::ReduceJob job{};
    job.first = start_of_share(count, place, workers.size());
    job.end = start_of_share(count, place + 1, workers.size());
    job.element_bytes = narrow<std::uint32_t>(element_bytes());
    job.member_count = narrow<std::uint32_t>(group_.local().size());
    job.arithmetic = arithmetic_;
    job.fold = fold_of(op_.call.kind);
    for (const MappedBuffer& each : mapped) {
      const layout::Buffer& buffer = each.remote.buffer;
      const auto [is_output, first, end] = each.role;
      if (buffer.runs().size() != 1 || first >= end || end > count ||
          (is_output == 0 && end - first != count) ||
          buffer.layout().span() + padding != (end - first) * element_bytes())
        throw Error(Fault::truncated, "the ranks of a reduction passed different counts or types");
      const Address start = displaced(buffer.runs().front().base, buffer.layout().low());
      gpu::Member& member = job.members[each.owner];
      member = is_output == 0 ? gpu::Member{start, 0, 0, 0}
                              : gpu::Member{member.input, start - first * element_bytes(), first, end};
    }
    gpu::BatchedStream& stream = op_.context()->stream(gpu::Traffic::on_device);
    if (job.first < job.end) completion.add(stream, stream.add(job));
  }

  Task<> finish_between_nodes(Topic topic, Range range, const layout::Buffer& totals,
                              const layout::Buffer& output) {
    Moves moves;
    if (leads_) {
      const bool rooted = op_.call.kind == Kind::reduce;
      const bool receives = !rooted || group_.local_index(op_.call.root);
      const TreeReduction between{
          Members::listed(group_.leaders(), group_.me()),
          rooted ? Kind::reduce : Kind::allreduce,
          rooted ? group_.node_of(op_.call.root) : 0,
          {vectors_.type, vectors_.count, totals, receives ? range : Range{}, totals, range.first},
          range};
      co_await reduce_along_trees(op_, topic, between);
      for (const int member : group_.local()) {
        const Range theirs = share_of(op_, member, vectors_.count).within(range);
        if (!theirs.empty())
          moves.out.push_back({vectors_.slice(totals, theirs.counted_from(range.first)), member});
      }
    }
    if (!vectors_.share.within(range).empty()) moves.in.push_back({output, group_.local().front()});
    co_await move_blocks(op_, topic, moves);
  }

  Collective& op_;
  Group& group_;
  const Vectors& vectors_;
  const bool levels_, leads_;
  gpu::Arithmetic arithmetic_{};
  bool bounces_ = false, refused_ = false;
  std::uint64_t word_ = 0;
  std::optional<Workers> workers_;
};

}  // namespace

// Between nodes the order of ranks is lost, and a 16-bit float would be rounded twice.
Task<bool> reduce_on_gpus(Collective& op, const Vectors& vectors) {
  const Call& call = op.call;
  if (op.shape.inter || !(op.group().on_one_node() ||
                          (op.group().has_levels() && fold_of(call.kind) == gpu::Fold::total &&
                           !half_reduced(call) && datatype::arithmetic_of(call.receive.type, call.op)))) {
    op.took(Route::staged, op.shape.inter ? "between two groups" : "the ranks are on several nodes");
    co_return false;
  }
  GpuReduction reduction(op, vectors);
  const bool reduced = co_await reduction.run();
  co_return reduced;
}

}  // namespace ferry::coll
