#include "coll/staged_call.hpp"

#include <numeric>

#include "datatype/arithmetic.hpp"
#include "datatype/packed_type.hpp"
#include "transport/error_notices.hpp"

namespace ferry::coll {

using layout::Layout;

void StagedSide::substitute(Collective& op, Side& side, const Pieces& pieces, int blocks) {
  if (!pieces.touch_gpu) return;
  is_sent_ = op.call.kind == Kind::bcast || op.call.kind == Kind::allgather ||
             std::ranges::any_of(pieces, &Piece::read);
  std::vector<Layout> packed;
  if (!op.call.reduces())
    packed =
        side.types != nullptr ? pack_by_block(side, pieces, blocks) : pack_uniformly(side, pieces, blocks);
  std::size_t slack = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    const datatype::Analysis& type = datatype::analysis_of(piece.data.type);
    // The host MPI may copy the padding around the first and last elements.
    if (packed.empty() && !type.dense()) slack = narrow<std::size_t>(std::abs(type.extent));
    buffer.add({piece.read || piece.written ? op.buffer_of(piece.data) : layout::Buffer(),
                packed.empty() ? type.times(piece.data.count) : packed[i], piece.read, piece.written});
  }
  buffer.allocate(op, slack);
  side.pointer = buffer.base();
}

StagedSide::Element StagedSide::element_for(MPI_Datatype type) {
  const datatype::Analysis& own = datatype::analysis_of(type);
  if (is_sent_ && own.needs_whole_elements()) {
    MPI_Datatype spaced = made_types_.emplace_back(datatype::spaced_type(type)).get();
    return {spaced, datatype::analysis_of(spaced)};
  }
  const std::size_t bytes = own.layout.bytes();
  return {own.dense() ? type : made_types_.emplace_back(type_of_bytes(bytes)).get(),
          {Layout(bytes), narrow<std::int64_t>(bytes)}};
}

std::vector<Layout> StagedSide::pack_uniformly(Side& side, const std::vector<Piece>& pieces, int blocks) {
  const bool varies = side.displacements.varies();
  if (varies) close_gaps(side, pieces, blocks);
  const auto [type, element] = element_for(side.type);
  side.type = type;
  std::vector<Layout> layouts;
  for (const Piece& piece : pieces) {
    const MPI_Count displacement = varies ? side.displacements[piece.block] : piece.displacement;
    layouts.push_back(
        element.times(piece.data.count).shifted(layout::checked_product(displacement, element.extent)));
  }
  return layouts;
}

// Puts the blocks side by side. The user's displacements may count the extents of a resized type, and
// could give both sides' copies one address, which the host MPI takes for a call in place.
void StagedSide::close_gaps(Side& side, const std::vector<Piece>& pieces, int blocks) {
  displacements_.assign(narrow<std::size_t>(blocks), 0);
  for (const Piece& piece : pieces) displacements_.at(narrow<std::size_t>(piece.block)) = piece.data.count;
  std::exclusive_scan(displacements_.begin(), displacements_.end(), displacements_.begin(), MPI_Aint{0});
  if (!side.displacements.holds_ints()) {
    side.displacements = displacements_.data();
  } else if (std::in_range<int>(displacements_.back())) {
    int_displacements_.assign(displacements_.begin(), displacements_.end());
    side.displacements = int_displacements_.data();
  }
}

// The blocks lie side by side. Each one's type undoes its displacement and points to its place.
std::vector<Layout> StagedSide::pack_by_block(Side& side, const std::vector<Piece>& pieces, int blocks) {
  types_.assign(side.types, side.types + blocks);
  side.types = types_.data();
  std::vector<Layout> layouts;
  std::int64_t place = 0;
  for (const Piece& piece : pieces) {
    const auto [type, element] = element_for(piece.data.type);
    const auto offset = narrow<MPI_Aint>(place - piece.displacement);
    MPI_Datatype moved = MPI_DATATYPE_NULL;
    check_mpi(PMPI_Type_create_hindexed_block(1, 1, &offset, type, &moved));
    types_.at(narrow<std::size_t>(piece.block)) = made_types_.emplace_back(moved).get();
    place = layouts.emplace_back(element.times(piece.data.count).shifted(place)).high();
  }
  return layouts;
}

bool runs_user_code(const Call& call, const Shape& shape) {
  return UserCodePending::matters() && call.reduces() && shape.send_blocks + shape.receive_blocks > 0 &&
         !datatype::is_predefined_op(call.op);
}

void StagedCall::substitute_buffers(Collective& op) {
  call_ = op.call;
  if (!op.usage) return;
  send_.substitute(op, call_->send, op.usage->send, op.shape.send_blocks);
  receive_.substitute(op, call_->receive, op.usage->receive, op.shape.receive_blocks);
  if (half_reduced(op.call)) widening_.emplace(op, *call_, *op.usage);
  unusable_ = op.error();
}

void StagedCall::anticipate_upload(Collective& op) {
  if (!upload_) upload_.emplace();
  const auto* const part = receive_.buffer.sole_part(true);
  if (part != nullptr && part->copy.layout().contiguous()) upload_->anticipate(op, part->user);
}

Task<> StagedCall::fill(Collective& op) {
  op.fail(unusable_);
  for (const StagedSide* side : {&send_, &receive_}) {
    const auto* const part = side->buffer.sole_part(false);
    staging::ShortCopy download;
    if (part != nullptr)
      co_await Until([&] { return download.start(op, part->user, part->copy, part->user.bytes(), false); });
    if (op.call.timing == Timing::blocking && (part != nullptr || side == &receive_)) anticipate_upload(op);
    if (part == nullptr && !side->buffer.empty()) co_await side->buffer.download(op);
    co_await Until([&] { return download.has_ended(op); });
  }
  if (widening_) op.attempt([&] { widening_->widen(); });
}

void StagedCall::make_persistent(Collective& op) {
  substitute_buffers(op);
  if (compat::persistent_collectives_read_early) drive_task(fill(op));
  pass_on(call_blocking([&] { return call_->pass_to_host(&persistent_.handle); }));
}

// A call that returns now must have marked the streams that its upload follows.
Task<> StagedCall::launch(Collective& op, Sequencer::Turn& turn) {
  co_await mpi_thread();
  if (!call_) substitute_buffers(op);
  co_await fill(op);
  if (op.failed()) co_await transport::send_error_notices(op, {op.call.comm, op.id});
  if (op.call.timing != Timing::blocking) op.dependency.look_ahead();
  co_await turn.comes();
  if (op.call.timing != Timing::blocking && runs_user_code(op.call, op.shape)) user_code_.emplace();
  int code = MPI_SUCCESS;
  if (op.call.timing == Timing::persistent) {
    code = PMPI_Start(&(request_ = persistent_.handle));
  } else if (op.call.timing == Timing::nonblocking) {
    code = call_->pass_to_host(&request_);
  } else {
    gpu::launch_fused_copies();
    code = op.block_in_host_mpi(*call_);
  }
  refused_ = code != MPI_SUCCESS;
  pass_on(code);
}

Task<> StagedCall::finish(Collective& op) {
  if (!call_) co_return;
  const bool has_ended = op.has_ended(request_);
  if (!has_ended && gpu::BlockedInMpi::any()) anticipate_upload(op);
  if (!has_ended) co_await op.end_of(request_);
  user_code_.reset();
  op.attempt([&] {
    transport::check_error_notices({op.call.comm, op.id});
    if (widening_) widening_->narrow();
  });
  if (const auto* const part = receive_.buffer.sole_part(true)) {
    if (!upload_) upload_.emplace();
    co_await Until([&] { return upload_->start(op, part->user, part->copy, part->user.bytes(), true); });
    co_await Until([&] { return upload_->has_ended(op); });
  } else {
    co_await receive_.buffer.upload(op);
  }
  upload_.reset();
}

}  // namespace ferry::coll
