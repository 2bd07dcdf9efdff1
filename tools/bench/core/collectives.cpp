// A size is that of one rank's block, or in a reduction that of the whole vector.
#include <algorithm>

#include "agreement.hpp"
#include "workload.hpp"

namespace ferry::bench {
namespace {

// Where a rank's share of a reduce_scatter starts, in floats. The first ranks take what is left over.
std::size_t share_start(const Task& task, int rank) {
  const std::size_t floats = task.bytes / sizeof(float), ranks = static_cast<std::size_t>(task.ranks);
  const auto before = static_cast<std::size_t>(rank);
  return floats / ranks * before + std::min(before, floats % ranks);
}

std::size_t share_of(const Task& task, int rank) {
  return share_start(task, rank + 1) - share_start(task, rank);
}

Footprint collective_footprint(const Task& task) {
  const std::size_t one = task.bytes, all = one * static_cast<std::size_t>(task.ranks);
  const bool root = task.rank == 0;
  switch (task.operation()) {
    case Operation::reduce: return {one, root ? one : 0};
    case Operation::reduce_scatter: return {one, share_of(task, task.rank) * sizeof(float)};
    case Operation::bcast: return {root ? one : 0, root ? 0 : one};
    case Operation::gather: return {one, root ? all : 0};
    case Operation::scatter: return {root ? all : 0, one};
    case Operation::allgather: return {one, all};
    case Operation::alltoall: return {all, all};
    default: return {one, one};
  }
}

Contents collective_contents(const Task& task, std::uint64_t seed) {
  const Footprint footprint = collective_footprint(task);
  const Operation operation = task.operation();
  if (task.options.test->reduces()) {
    const std::size_t first = operation == Operation::reduce_scatter ? share_start(task, task.rank) : 0;
    return {summed_floats(seed, task.rank, task.rank + 1, 0, footprint.in_bytes / sizeof(float)),
            summed_floats(seed, 0, task.ranks, first, footprint.out_bytes / sizeof(float))};
  }
  const int own_block = operation == Operation::scatter || operation == Operation::alltoall ? task.rank : 0;
  Bytes in, out;
  for (int block = 0; in.size() < footprint.in_bytes; ++block)
    append_pattern(in, task.bytes, seed, task.rank, block);
  for (int sender = 0; out.size() < footprint.out_bytes; ++sender)
    append_pattern(out, task.bytes, seed, sender, own_block);
  return {std::move(in), std::move(out)};
}

std::vector<int> counts_for(const Task& task) {
  if (task.operation() != Operation::reduce_scatter)
    return {as_count(task.options.test->reduces() ? task.bytes / sizeof(float) : task.bytes)};
  std::vector<int> counts;
  counts.reserve(static_cast<std::size_t>(task.ranks));
  for (int rank = 0; rank < task.ranks; ++rank) counts.push_back(as_count(share_of(task, rank)));
  return counts;
}

class Collective final : public Workload {
 public:
  Collective(const Task& task, const Carrier& carrier)
      : mpi_(carrier.mpi),
        operation_(task.operation()),
        counts_(counts_for(task)),
        in_(input_piece(carrier, 0, collective_footprint(task).in_bytes)),
        out_(output_piece(carrier, 0, collective_footprint(task).out_bytes)) {}

  void step() override {
    in_.download();
    mpi_.collective(operation_, in_.message().data, out_.message().data, counts_.data());
    out_.upload();
    out_.finish();
  }

 private:
  Mpi& mpi_;
  Operation operation_;
  std::vector<int> counts_;
  Piece in_, out_;
};

}  // namespace

Recipe collective_recipe() { return {collective_footprint, collective_contents, make_workload<Collective>}; }

}  // namespace ferry::bench
