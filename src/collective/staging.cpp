#include "collective/staging.hpp"

#include <algorithm>
#include <numeric>

#include "layout/copy.hpp"

namespace ferry::collective {

using layout::checked_product;
using layout::Layout;

StagedSide::StagedSide(const Side& side, const std::vector<Piece>& pieces, int blocks, bool keep_layout)
    : side_(side) {
  if (std::ranges::none_of(pieces, [](const Piece& piece) { return piece.data.touches_gpu(); })) return;
  for (const Piece& piece : pieces) {
    parts_.push_back(
        {{}, datatype::analysis_of(piece.data.type).times(piece.data.count), piece.read, piece.written});
    if (!piece.read && !piece.written) continue;
    try {
      parts_.back().user = piece.data.locate();
      parts_.back().user.bind();
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }
  if (keep_layout) {
    // The host MPI may copy the padding around the first and last elements.
    const datatype::Analysis& type = datatype::analysis_of(side.type);
    allocate(type.dense() ? 0 : narrow<std::size_t>(std::abs(type.extent)));
    return;
  }
  if (side.types != nullptr) {
    pack_by_block(pieces, blocks);
  } else {
    pack_uniformly(pieces, blocks);
  }
  allocate(0);
}

void StagedSide::pack_uniformly(const std::vector<Piece>& pieces, int blocks) {
  const bool varies = side_.displacements.varies();
  if (varies) close_gaps(pieces, blocks);
  const datatype::Analysis& type = datatype::analysis_of(side_.type);
  if (!type.dense()) side_.type = made_types_.emplace_back(type_of_bytes(type.layout.bytes())).get();
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const MPI_Count displacement = varies ? side_.displacements[pieces[i].block] : pieces[i].displacement;
    parts_[i].staged =
        Layout(parts_[i].staged.bytes()).shifted(checked_product(displacement, type.layout.bytes()));
  }
}

// Puts the blocks side by side. The user's displacements may count the extents of a resized type, and
// could give both sides' copies one address, which the host MPI takes for a call in place.
void StagedSide::close_gaps(const std::vector<Piece>& pieces, int blocks) {
  displacements_.assign(narrow<std::size_t>(blocks), 0);
  for (const Piece& piece : pieces) displacements_.at(narrow<std::size_t>(piece.block)) = piece.data.count;
  std::exclusive_scan(displacements_.begin(), displacements_.end(), displacements_.begin(), MPI_Aint{0});
  if (!side_.displacements.holds_ints()) {
    side_.displacements = displacements_.data();
  } else if (std::in_range<int>(displacements_.back())) {
    int_displacements_.assign(displacements_.begin(), displacements_.end());
    side_.displacements = int_displacements_.data();
  }
}

// The blocks lie side by side. Each one's type undoes its displacement and points to its place.
void StagedSide::pack_by_block(const std::vector<Piece>& pieces, int blocks) {
  types_.assign(side_.types, side_.types + blocks);
  side_.types = types_.data();
  std::int64_t place = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const OwnedType element = type_of_bytes(datatype::analysis_of(pieces[i].data.type).layout.bytes());
    const auto offset = narrow<MPI_Aint>(place - pieces[i].displacement);
    MPI_Datatype moved = MPI_DATATYPE_NULL;
    check_mpi(PMPI_Type_create_hindexed_block(1, 1, &offset, element.get(), &moved));
    types_.at(narrow<std::size_t>(pieces[i].block)) = made_types_.emplace_back(moved).get();
    parts_[i].staged = Layout(parts_[i].staged.bytes()).shifted(place);
    place = parts_[i].staged.high();
  }
}

void StagedSide::allocate(std::size_t slack) {
  std::int64_t low = INT64_MAX;
  std::int64_t high = INT64_MIN;
  for (const Part& part : parts_) {
    low = std::min(low, part.staged.low());
    high = std::max(high, part.staged.high());
  }
  constexpr std::int64_t alignment = 64;
  low = (low - narrow<std::int64_t>(slack)) & -alignment;
  space_ = gpu::HostSpace(narrow<std::size_t>(high - low) + slack);
  base_ = displaced(space_.start(), -low);
  side_.pointer = pointer_to(base_);
}

layout::Buffer StagedSide::staged(const Part& part) {
  SmallList<layout::Run> runs;
  runs.push_back({0, part.staged.bytes(), base_, space_.use(part.user.context())});
  return {part.staged, runs};
}

void StagedSide::mark(gpu::StreamDependency& gate) {
  for (const Part& part : parts_) part.user.add_to(gate);
}

bool StagedSide::download_in_order(gpu::Completion& completion) {
  const auto read = [](const Part& part) { return part.read; };
  if (std::ranges::count_if(parts_, read) > 1) return false;
  const auto part = std::ranges::find_if(parts_, read);
  return part == parts_.end() ||
         layout::copy_behind_default_stream({part->user}, {staged(*part)}, part->user.bytes(), completion);
}

void StagedSide::download(gpu::Completion& completion) {
  for (const Part& part : parts_) {
    if (part.read) layout::copy({part.user}, {staged(part)}, part.user.bytes(), completion);
  }
}

void StagedSide::upload(gpu::Completion& completion) {
  for (const Part& part : parts_) {
    if (part.written) layout::copy({staged(part)}, {part.user}, part.user.bytes(), completion);
  }
}

bool StagedSide::has_output() const { return std::ranges::any_of(parts_, &Part::written); }

std::size_t StagedSide::host_bytes() const {
  std::size_t bytes = 0;
  for (const Part& part : parts_) {
    if (part.user.touches_gpu())
      bytes += (part.read ? part.user.bytes() : 0) + (part.written ? part.user.bytes() : 0);
  }
  return bytes;
}

Staging::Staging(const Call& call, const Shape& shape, const Usage& usage, const team::Occasion& occasion)
    : call_(call),
      occasion_(occasion),
      send_(call.send, usage.send, shape.send_blocks, call.reduces()),
      receive_(call.receive, usage.receive, shape.receive_blocks, call.reduces()) {
  call_.send = send_.side();
  call_.receive = receive_.side();
  if (half_reduced(call)) widening_.emplace(call_, usage);
}

template <class Work>
void Staging::attempt(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    if (!failure_) failure_ = std::current_exception();
  }
}

void Staging::begin() {
  if (call_.timing == Timing::persistent) occasion_.start = fillings_++;
  draining_ = false;
  gate_ = {};
  alarm_.reset();
  failure_ = send_.failure() ? send_.failure() : receive_.failure();
}

void Staging::fill(message::Engine::Lock& lock) {
  begin();
  attempt([&] {
    if (failure_) return;
    if (receive_.has_output()) receive_.mark(gate_);
    for (StagedSide* side : {&send_, &receive_}) {
      if (side->download_in_order(copies_)) continue;
      gpu::StreamDependency gate;
      side->mark(gate);
      lock.drive([&] { return gate.satisfied(); });
      side->download(copies_);
    }
  });
  gpu::submit_streams();
  gate_.look_ahead();
  lock.drive([&] { return filled(); });
}

void Staging::start_filling(const std::exception_ptr& failure) {
  begin();
  if (failure) failure_ = failure;
  attempt([&] {
    if (failure_) return;
    send_.download(copies_);
    receive_.download(copies_);
  });
}

bool Staging::filled() {
  bool copied = true;
  attempt([&] { copied = copies_.done(); });
  if (!copied) return false;
  if (failure_ && call_.timing == Timing::persistent && occasion_.start == 0) return true;
  if (failure_) return (alarm_ ? *alarm_ : alarm_.emplace(occasion_)).delivered();
  if (widening_) widening_->widen();
  return true;
}

bool Staging::drain() {
  if (!draining_) {
    attempt([&] { team::heed_alarms(occasion_); });
    if (failure_) std::rethrow_exception(failure_);
    if (!gate_.satisfied()) return false;
    draining_ = true;
    if (widening_) widening_->narrow();
    receive_.upload(copies_);
    gpu::submit_streams();
  }
  return copies_.done();
}

}  // namespace ferry::collective
