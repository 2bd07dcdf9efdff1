#pragma once
#include <memory>
#include <vector>

#include "compat/host_mpi.hpp"
#include "runtime/doorbell.hpp"
#include "support/open_call.hpp"
#include "support/shared_file.hpp"

namespace ferry {

// What the other ranks of its node can see of a rank, or tell it without a message.
struct RankState {
  alignas(64) Doorbell doorbell;
  std::atomic<bool> present{false};  // it holds its lock on the node's file, and will until it leaves
  std::atomic<bool> told_of_hidden_gpus{false};  // any rank has; only the first's is used
  // These count what has been sent to it, so that one load shows whether there is any.
  alignas(64) std::atomic<std::int64_t> unclaimed_tickets{0};
  std::atomic<std::uint64_t> error_notices{0};
  alignas(64) std::atomic<Ticks> stream_wait{0};  // see LastWaits
};

// Memory that the ranks of `comm` all map. The file is null on all of them if any cannot have it.
struct SharedMemory {
  SharedMemory() = default;
  // Collective.
  SharedMemory(MPI_Comm comm, const char* label, std::size_t bytes);

  std::unique_ptr<SharedFile> file;
  Mapping mapping;
};

// The ranks that reach each other through shared memory. Each is named by its rank in the job.
class Node {
 public:
  // A rank by itself.
  explicit Node(int rank = 0);
  // Collective over `comm`, which holds those ranks in order. Without shared memory each stays by itself.
  void join(MPI_Comm comm, std::vector<int> ranks);
  void leave() const { own().present = false; }

  // Sorted, and this one too.
  const std::vector<int>& ranks() const { return ranks_; }
  // `ranks().size()` for one that is not here.
  std::size_t index_of(int rank) const {
    const auto likely = static_cast<std::size_t>(rank) - static_cast<std::size_t>(ranks_.front());
    return likely < ranks_.size() && ranks_[likely] == rank ? likely : search_for(rank);
  }
  RankState& state_at(std::size_t index) const { return states_[index]; }
  RankState& state_of(int rank) const { return states_[index_of(rank)]; }
  RankState& own() const { return states_[own_]; }
  // `tuning::ring_bytes` for the control messages in each direction.
  Address ring_to(std::size_t index) const { return ring(own_, index); }
  Address ring_from(std::size_t index) const { return ring(index, own_); }
  // Once an operation with that rank has ended: the time in which it waited for its stream was a wait for it.
  void note_stream_wait_of(int rank) const {
    if (last_waits.wanted.load(std::memory_order_relaxed) && index_of(rank) < ranks_.size())
      note_peer_wait(state_of(rank).stream_wait);
  }
  // Whether that process has ended without leaving. It costs a system call.
  bool has_died(std::size_t index) const;

 private:
  std::size_t search_for(int rank) const;
  Address ring(std::size_t from, std::size_t to) const;

  std::vector<int> ranks_;
  std::size_t own_ = 0;
  std::unique_ptr<RankState> alone_ = std::make_unique<RankState>();
  SharedMemory memory_;
  RankState* states_ = alone_.get();
};

}  // namespace ferry
