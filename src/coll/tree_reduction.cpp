#include "coll/tree_reduction.hpp"

#include "coll/widening.hpp"
#include "datatype/arithmetic.hpp"
#include "staging/chunk_pipeline.hpp"
#include "transport/payload.hpp"

namespace ferry::coll {
namespace {

// One chunk's way. Partial results keep the user's layout, which the operation expects; those of 16-bit
// floats are floats, so that they are rounded once.
class ChunkReduction {
 public:
  ChunkReduction(Collective& op, Topic topic, const TreeReduction& all, staging::Chunk& chunk)
      : op_(op),
        topic_(strand(topic, Strand::chunks, chunk.index)),
        all_(all),
        chunk_(chunk),
        range_{all.range.first + chunk.position, all.range.first + chunk.position + chunk.size},
        half_(half_reduced(op.call)),
        partial_type_(half_ ? datatype::analysis_of(MPI_FLOAT) : *all.vectors.type) {}

  Task<> run() {
    co_await load();
    const bool scans = all_.kind == Kind::scan || all_.kind == Kind::exscan;
    Task<> combining = scans ? scan() : reduce();
    co_await combining;
    co_await move_in_pairs(op_, topic_, deliveries_);
  }

 private:
  layout::Buffer view(staging::Block& block, const datatype::Analysis& type) {
    layout::Buffer buffer;
    op_.attempt([&] { buffer = block.view(type.times(narrow<std::int64_t>(range_.size())), base_); });
    return buffer;
  }
  layout::Buffer partial(staging::Block& block) { return view(block, partial_type_); }
  layout::Buffer final(staging::Block& block) { return view(block, *all_.vectors.type); }
  Address address_in(const staging::Block& block) const { return displaced(block.start(), base_); }
  std::span<float> floats_in(const staging::Block& block) const {
    return {reinterpret_cast<float*>(pointer_to(address_in(block))), range_.size()};
  }

  // The operation may copy the padding around the first and last elements. In place, a later chunk's result
  // may overwrite this one's input, so none goes on before the earlier ones are loaded.
  Task<> load() {
    constexpr std::int64_t alignment = 64;
    const layout::Layout layout = partial_type_.times(narrow<std::int64_t>(range_.size()));
    const std::int64_t slack = partial_type_.dense() ? 0 : std::abs(partial_type_.extent);
    base_ = -((layout.low() - slack) & -alignment);
    const auto bytes = narrow<std::size_t>(base_ + layout.high() + slack);
    sum_ = co_await chunk_.take(op_, bytes, op_.context());
    op_.attempt([&] { other_ = staging::Block::on_host(bytes, op_.context()); });
    const layout::Buffer input = all_.vectors.input_for(range_);
    const layout::Buffer staged = final(half_ ? other_ : sum_);
    Task<> download = op_.copy({input}, {staged}, input.bytes());
    co_await download;
    if (half_ && input.bytes() > 0)
      op_.attempt([&] { widen_halves(*half_, address_in(other_), floats_in(sum_)); });
    co_await chunk_.in_order();
  }

  // The user's operation may call MPI.
  void combine(bool other_is_lower) {
    if (!other_is_lower) std::swap(sum_, other_);
    op_.attempt([&] {
      MPI_Datatype type = half_ ? MPI_FLOAT : op_.call.receive.type;
      const datatype::Operands operands{address_in(other_), address_in(sum_), address_in(sum_),
                                        range_.size()};
      const auto arithmetic = datatype::host_arithmetic_of(type, op_.call.op);
      const Unlocked unlocked;
      if (arithmetic) return datatype::combine_on_host(*arithmetic, operands);
      pass_on(PMPI_Reduce_local(pointer_to(operands.left), pointer_to(operands.result),
                                narrow<int>(operands.count), type, op_.call.op));
    });
  }

  void round_sum() {
    if (half_) op_.attempt([&] { narrow_to_halves(*half_, floats_in(sum_), address_in(sum_)); });
  }

  // Sends the sum to one member, and receives another's. Either may be none.
  Task<> shift(int to, int from, bool is_final = false) {
    Moves moves;
    if (to >= 0) moves.out.push_back({is_final ? final(sum_) : partial(sum_), to});
    if (from >= 0) moves.in.push_back({is_final ? final(other_) : partial(other_), from});
    co_await move_in_pairs(op_, topic_, moves);
  }

  void deliver_to_self(const layout::Buffer& result) {
    deliveries_.out.push_back({result, op_.group().me()});
    deliveries_.in.push_back({all_.vectors.output_for(range_), op_.group().me()});
  }

  // Each step doubles the stretch of ranks that a sum covers.
  Task<> scan() {
    const Members& members = all_.members;
    const auto at = [&](int place) { return place >= 0 && place < members.size ? members.at(place) : -1; };
    for (int distance = 1; distance < members.size; distance *= 2) {
      co_await shift(at(members.own + distance), at(members.own - distance));
      if (members.own >= distance) combine(true);
    }
    round_sum();
    const bool inclusive = all_.kind == Kind::scan;
    if (!inclusive) co_await shift(at(members.own + 1), at(members.own - 1), true);
    if (inclusive || members.own > 0) deliver_to_self(final(inclusive ? sum_ : other_));
  }

  Task<> reduce() {
    const Members& members = all_.members;
    const bool inter = op_.shape.inter;
    const bool rooted = all_.kind == Kind::reduce;
    const bool contributes = !inter || !rooted || op_.shape.is_leaf;
    int holder = rooted && !inter ? all_.root : members.place_for_chunk(chunk_.index);
    if (!contributes) holder = members.own;
    const Tree tree(members, holder);
    for (auto child = tree.children.rbegin(); contributes && child != tree.children.rend(); ++child) {
      co_await shift(-1, *child);
      combine(*child < op_.group().me());
    }
    if (tree.parent >= 0) co_await shift(tree.parent, -1);
    if (members.own == holder && contributes) round_sum();
    if (members.own == holder && inter) {
      const Members remote = remote_group(op_);
      const int theirs = remote.at(rooted && contributes ? all_.root : remote.place_for_chunk(chunk_.index));
      co_await shift(contributes ? theirs : -1, rooted && contributes ? -1 : theirs, true);
      std::swap(sum_, other_);
    }
    const layout::Buffer result = final(sum_);
    if (all_.kind == Kind::allreduce) co_await pass_down(op_, topic_, tree, result, deliveries_);
    if (all_.kind == Kind::reduce_scatter) {
      scatter(result, holder);
    } else if (!all_.vectors.share.empty()) {
      deliver_to_self(result);
    }
  }

  void scatter(const layout::Buffer& result, int holder) {
    const Vectors& vectors = all_.vectors;
    const Range own = vectors.share.within(range_);
    if (!own.empty()) deliveries_.in.push_back({vectors.output_for(own), all_.members.at(holder)});
    Range share;
    for (int place = 0; all_.members.own == holder && place < all_.members.size && share.end < range_.end;
         ++place) {
      share = {share.end, share.end + narrow<std::size_t>(op_.call.receive.counts[place])};
      const Range theirs = share.within(range_);
      if (!theirs.empty())
        deliveries_.out.push_back(
            {vectors.slice(result, theirs.counted_from(range_.first)), all_.members.at(place)});
    }
  }

  Collective& op_;
  Topic topic_;
  const TreeReduction& all_;
  staging::Chunk& chunk_;
  Range range_;
  std::optional<gpu::Number> half_;
  const datatype::Analysis& partial_type_;
  std::int64_t base_ = 0;  // where the type's offset 0 is in a block
  staging::Block sum_, other_;
  Moves deliveries_;
};

Task<> reduce_chunk(Collective& op, Topic topic, const TreeReduction& all, staging::Chunk& chunk) {
  ChunkReduction reduction(op, topic, all, chunk);
  co_await reduction.run();
}

}  // namespace

Task<> reduce_along_trees(Collective& op, Topic topic, const TreeReduction& reduction) {
  const std::size_t count = reduction.range.size();
  const std::size_t element_bytes = std::max<std::size_t>(1, reduction.vectors.type->layout.bytes());
  return staging::pipeline(
      {count, std::max<std::size_t>(1, chunk_bytes_for(count * element_bytes) / element_bytes),
       tuning::collective_chunks},
      [&op, topic, &reduction](staging::Chunk& chunk) { return reduce_chunk(op, topic, reduction, chunk); });
}

}  // namespace ferry::coll
