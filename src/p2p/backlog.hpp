// The short sends to one rank of this node that the host MPI may not have passed on yet. Bounding them keeps
// their order, and the time for each constant; see `compat::misorders_backlog`. It needs the lock.
#pragma once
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
  inline bool has_room();

 private:
  using Places = std::list<Place*, RecyclingAllocator<Place*>>;

  Places places_;
  std::size_t added_ = 0;
};

// A send's, from when the host MPI has it.
class Backlog::Place : Immovable {
 public:
  Place(Backlog& backlog, OperationContext& op, MPI_Request& request)
      : backlog_(&backlog),
        op_(op),
        request_(request),
        number_(backlog.added_++),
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
  std::size_t number_;
  Places::iterator self_;
};

bool Backlog::has_room() {
  while (!places_.empty() && added_ - places_.front()->number_ >= compat::most_backed_up_sends) {
    Place& oldest = *places_.front();
    if (!oldest.op_.has_ended(oldest.request_)) return false;
    oldest.leave();
  }
  return true;
}

}  // namespace ferry::p2p
