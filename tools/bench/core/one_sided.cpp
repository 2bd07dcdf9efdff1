// Rank 0 puts into or gets from the window of the last rank, which is passive, and flushes.
#include "workload.hpp"

namespace ferry::bench {
namespace {

int target_of(const Task& task) { return task.ranks - 1; }
int source_of(const Task& task) { return task.operation() == Operation::put ? 0 : target_of(task); }
int sink_of(const Task& task) { return target_of(task) - source_of(task); }

Footprint one_sided_footprint(const Task& task) {
  const std::size_t bytes = task.bytes * static_cast<std::size_t>(task.slots());
  return {task.rank == source_of(task) ? bytes : 0, task.rank == sink_of(task) ? bytes : 0};
}

Contents one_sided_contents(const Task& task, std::uint64_t seed) {
  return {task.rank == source_of(task) ? task.slots_of(task.rank, seed) : Bytes{},
          task.rank == sink_of(task) ? task.slots_of(source_of(task), seed) : Bytes{}};
}

class OneSided final : public Workload {
 public:
  OneSided(const Task& task, const Carrier& carrier)
      : task_(task), mpi_(carrier.mpi), target_(target_of(task)), puts_(task.operation() == Operation::put) {
    for (int i = 0; task.rank == 0 && i < task.options.window; ++i)
      pieces_.push_back((puts_ ? input_piece : output_piece)(carrier, task.offset_of(i), task.bytes));
  }

  void begin() override {
    synchronize_target();
    mpi_.barrier();
    if (task_.rank == 0) mpi_.lock(target_);
  }

  void step() override {
    if (task_.rank != 0) return;
    int index = 0;
    for (const Piece& piece : pieces_) {
      const std::size_t offset = task_.offset_of(index++);
      if (puts_) {
        piece.download();
        mpi_.put(piece.message(), target_, offset);
      } else {
        mpi_.get(piece.message(), target_, offset);
      }
    }
    mpi_.flush(target_);
    if (!puts_) upload_all(pieces_);
  }

  void end() override {
    if (task_.rank == 0) mpi_.unlock(target_);
    mpi_.barrier();
    synchronize_target();
  }

 private:
  // In the separate memory model, this makes the window's two copies agree.
  void synchronize_target() {
    if (task_.rank != target_) return;
    mpi_.lock(target_);
    mpi_.unlock(target_);
  }

  Task task_;
  Mpi& mpi_;
  int target_;
  bool puts_;
  std::vector<Piece> pieces_;
};

}  // namespace

Recipe one_sided_recipe() { return {one_sided_footprint, one_sided_contents, make_workload<OneSided>}; }

}  // namespace ferry::bench
