// The short sends to one rank of this node that the host MPI may not have passed on yet. Bounding them keeps
// their order, and the time for each constant; see `compat::misorders_backlog`. It needs the lock.
#pragma once
#include <chrono>
#include <list>

#include "compat/quirks.hpp"
#include "runtime/engine.hpp"

namespace ferry::p2p {

class Backlog {
 public:
  class Place;

  // Null for a rank whose sends need none.
  static Backlog* to(int rank) {
    static auto* const all = new std::deque<Backlog>;
    const Job& job = engine().job;
    const std::size_t index = job.node().index_of(rank);
    if (rank == job.rank() || index == job.node().ranks().size()) return nullptr;
    if (all->size() <= index) all->resize(index + 1);
    return &(*all)[index];
  }

  // It may ask the host MPI.
  bool has_room() {
    if (places_.size() >= compat::most_backed_up_sends) return make_room();
    limit_ = compat::most_backed_up_sends;
    stalled_since_.reset();
    return true;
  }

 private:
  using Places = std::list<Place*, RecyclingAllocator<Place*>>;

  bool make_room();

  Places places_;
  std::size_t limit_ = compat::most_backed_up_sends;
  std::optional<std::chrono::steady_clock::time_point> stalled_since_;
};

// A send's, from when the host MPI has it.
class Backlog::Place : Immovable {
 public:
  Place(Backlog& backlog, OperationContext& op, MPI_Request& request)
      : backlog_(&backlog),
        op_(op),
        request_(request),
        self_(backlog.places_.insert(backlog.places_.end(), this)) {}
  ~Place() { leave(); }

 private:
  friend class Backlog;
  void leave() {
    if (backlog_ != nullptr) std::exchange(backlog_, nullptr)->places_.erase(self_);
  }

  Backlog* backlog_;
  OperationContext& op_;
  MPI_Request& request_;
  Places::iterator self_;
};

}  // namespace ferry::p2p
