#include "collective/host_reduction.hpp"

#include "collective/widening.hpp"

namespace ferry::collective {

HostReduction::HostReduction(const Call& call, const datatype::Analysis& type, std::size_t most_elements,
                             gpu::Context* context)
    : call_(call), half_(half_reduced(call)) {
  const std::size_t element_bytes = std::max<std::size_t>(1, type.layout.bytes());
  per_chunk_ = std::max<std::size_t>(
      1, std::min(most_elements, team::chunk_bytes_for(most_elements * element_bytes) / element_bytes));
  // A copy keeps the user's layout, which the operation expects. The host MPI may also copy the
  // padding around the first and last elements.
  constexpr std::int64_t alignment = 64;
  const layout::Layout layout = type.times(narrow<std::int64_t>(per_chunk_));
  const std::int64_t slack = type.dense() ? 0 : std::abs(type.extent);
  base_ = -((layout.low() - slack) & -alignment);
  int ranks = 0;
  if (call.kind == Kind::reduce_scatter) PMPI_Comm_size(call.comm, &ranks);
  slots_.resize(std::clamp<std::size_t>(chunks_for(most_elements), 1, team::conveyor_slots));
  for (Slot& slot : slots_) {
    slot.counts.resize(narrow<std::size_t>(ranks));
    for (Stop* stop : {&slot.in, &slot.out}) {
      stop->memory = team::Scratch::on_host(narrow<std::size_t>(base_ + layout.high() + slack), context);
      if (half_) stop->widened.resize(per_chunk_);
    }
  }
}

team::Task<> HostReduction::run(team::Effort& effort, const Vectors& vectors, std::size_t chunks) {
  vectors_ = &vectors;
  return team::convey(effort, *this, chunks);
}

layout::Buffer HostReduction::holding(const Stop& stop, const Range& range) const {
  return stop.memory.holding(vectors_->type->times(narrow<std::int64_t>(range.size())), base_);
}

void* HostReduction::pointer_for_host(Stop& stop) const {
  return half_ ? static_cast<void*>(stop.widened.data()) : pointer_to(displaced(stop.memory.start(), base_));
}

const int* HostReduction::counts_in(std::size_t chunk) {
  std::vector<int>& counts = slot_of(chunk).counts;
  Range block;
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    block = {block.end, block.end + narrow<std::size_t>(call_.receive.counts[narrow<int>(rank)])};
    counts[rank] = narrow<int>(block.within(range_of(chunk)).size());
  }
  return counts.data();
}

void HostReduction::load(std::size_t chunk, gpu::Completion& completion) {
  Slot& slot = slot_of(chunk);
  slot.from = vectors_->input_for(range_of(chunk));
  slot.to = holding(slot.in, range_of(chunk));
  layout::copy({slot.from}, {slot.to}, slot.from.bytes(), completion);
}

int HostReduction::launch(std::size_t chunk, MPI_Request* request) {
  Slot& slot = slot_of(chunk);
  void* const in = pointer_for_host(slot.in);
  void* const out = pointer_for_host(slot.out);
  const int count = narrow<int>(range_of(chunk).size());
  // Open MPI's ranks get out of step if a bystander passes a count of 0.
  if (count == 0) return PMPI_Ireduce(in, out, 1, MPI_INT, MPI_SUM, MPI_PROC_NULL, call_.comm, request);
  if (half_)
    widen_halves(*half_, slot.in.memory.start(), std::span(slot.in.widened).first(range_of(chunk).size()));
  MPI_Datatype type = half_ ? MPI_FLOAT : call_.receive.type;
  switch (call_.kind) {
    case Kind::reduce: return PMPI_Ireduce(in, out, count, type, call_.op, call_.root, call_.comm, request);
    case Kind::allreduce: return PMPI_Iallreduce(in, out, count, type, call_.op, call_.comm, request);
    case Kind::scan: return PMPI_Iscan(in, out, count, type, call_.op, call_.comm, request);
    case Kind::exscan: return PMPI_Iexscan(in, out, count, type, call_.op, call_.comm, request);
    default: return PMPI_Ireduce_scatter(in, out, counts_in(chunk), type, call_.op, call_.comm, request);
  }
}

void HostReduction::unload(std::size_t chunk, gpu::Completion& completion) {
  const Range wanted = vectors_->share.within(range_of(chunk));
  Slot& slot = slot_of(chunk);
  if (half_)
    narrow_to_halves(*half_, std::span(slot.out.widened).first(wanted.size()), slot.out.memory.start());
  slot.from = holding(slot.out, wanted);
  slot.to = vectors_->output_for(wanted);
  layout::copy({slot.from}, {slot.to}, slot.to.bytes(), completion);
}

}  // namespace ferry::collective
