#include "team/effort.hpp"

#include <algorithm>

#include "message/errors.hpp"

namespace ferry::team {

void Effort::admit(const datatype::Data& data, bool blocking) {
  attempt([&] {
    layout::Buffer buffer = data.locate();
    buffer.bind();
    buffer.add_to(gate_, blocking);
    for (const layout::Run& run : buffer.runs()) {
      if (run.memory.on_gpu() &&
          std::ranges::count(admitted_, run.memory.context, &gpu::Memory::context) == 0)
        admitted_.push_back(run.memory);
    }
    if (located_.size() < 2) located_.push_back({data, std::move(buffer)});
  });
}

layout::Buffer Effort::buffer_of(const datatype::Data& data) {
  layout::Buffer buffer;
  attempt([&] {
    for (const auto& [known, located] : located_) {
      if (known.pointer != data.pointer || known.count != data.count || known.type != data.type) continue;
      buffer = located;
      return;
    }
    const layout::Buffer found = data.locate();
    SmallList<layout::Run> runs = found.runs();
    for (layout::Run& run : runs) {
      const auto* like = std::ranges::find_if(admitted_, [&](const gpu::Memory& known) {
        return known.ordinal == run.memory.ordinal &&
               (run.memory.owner == nullptr || known.owner == run.memory.owner);
      });
      if (run.memory.on_gpu() && like != admitted_.end()) run.memory.context = like->context;
    }
    buffer = {found.layout(), std::move(runs)};
    buffer.bind();
  });
  return buffer;
}

void Effort::copy(layout::Place from, layout::Place to, std::size_t bytes, gpu::Completion& completion) {
  attempt([&] { layout::copy(from, to, bytes, completion); });
}

bool Effort::has_ended(gpu::Completion& completion) {
  bool ended = true;
  catching([&] { ended = completion.done(); });
  return ended;
}

bool Effort::has_ended(MPI_Request& request) {
  int ended = 0;
  const int code = PMPI_Test(&request, &ended, MPI_STATUS_IGNORE);
  check(code);
  return ended != 0 || code != MPI_SUCCESS;
}

void Effort::check(int host_mpi_code) {
  if (host_mpi_code != MPI_SUCCESS) fail(std::make_exception_ptr(message::Unraised{host_mpi_code}));
}

Task<std::uint64_t> Effort::vote(Scope scope, std::uint64_t word, std::uint64_t gpu) {
  constexpr std::uint64_t failure_bit = std::uint64_t{1} << 63U;
  if (failed()) word |= failure_bit;
  if (scope == Scope::node || team_->on_one_node()) {
    Ballot& ballot = team_->ballot();
    ballot.cast(word, gpu);
    if (!ballot.counted_soon()) {
      gate_.look_ahead();
      co_await Until([&] { return ballot.counted(); });
    }
    word = ballot.tally();
  } else {
    MPI_Request request = MPI_REQUEST_NULL;
    check(PMPI_Iallreduce(MPI_IN_PLACE, &word, 1, MPI_UINT64_T, MPI_BOR, team_->everyone(), &request));
    co_await end_of(request);
  }
  if ((word & failure_bit) != 0 && !failed()) fail_for_peer();
  co_return word & ~failure_bit;
}

}  // namespace ferry::team
