#pragma once
#include "collective/vectors.hpp"
#include "team/conveyor.hpp"
#include "team/scratch.hpp"

namespace ferry::collective {

// A reduction that the host MPI computes, on host copies of one chunk after another.
class HostReduction final : public team::Cargo {
 public:
  // Takes the kind, type, operation, root and communicator from `call`, and all its memory at once.
  HostReduction(const Call& call, const datatype::Analysis& type, std::size_t most_elements,
                gpu::Context* context);

  std::size_t chunks_for(std::size_t count) const { return divide_up(count, per_chunk_); }
  team::Task<> run(team::Effort& effort, const Vectors& vectors, std::size_t chunks);

 private:
  struct Stop {
    team::Scratch memory;
    std::vector<float> widened;
  };
  struct Slot {
    Stop in, out;
    std::vector<int> counts;
    layout::Buffer from, to;  // of the copy that is under way
  };
  void load(std::size_t chunk, gpu::Completion& completion) override;
  int launch(std::size_t chunk, MPI_Request* request) override;
  void unload(std::size_t chunk, gpu::Completion& completion) override;
  Range range_of(std::size_t chunk) const {
    return Range{chunk * per_chunk_, (chunk + 1) * per_chunk_}.within({0, vectors_->count});
  }
  Slot& slot_of(std::size_t chunk) { return slots_[chunk % slots_.size()]; }
  layout::Buffer holding(const Stop& stop, const Range& range) const;
  void* pointer_for_host(Stop& stop) const;
  const int* counts_in(std::size_t chunk);

  Call call_;
  std::optional<gpu::Number> half_;
  std::size_t per_chunk_;
  std::int64_t base_ = 0;  // where a type's offset 0 is in a stop's memory
  std::vector<Slot> slots_;
  const Vectors* vectors_ = nullptr;
};

}  // namespace ferry::collective
