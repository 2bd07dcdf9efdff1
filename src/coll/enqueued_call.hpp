// A collective that its thread would enqueue. It is left to the streams if every rank can do that, and
// otherwise waits for its stream and goes the ordinary way. In a capture it then fails, and so tells the
// others.
#pragma once
#include "coll/slot_exchange.hpp"
#include "coll/statements.hpp"

namespace ferry::coll {

// Whether the calling thread would enqueue it. A rank with no data joins in, and one with host buffers does
// not.
bool would_enqueue(const Call& call, const Shape& shape, const std::optional<Usage>& usage);

class EnqueuedCall {
 public:
  // Inside the user's call, for an operation that has yet to follow its streams. It gives the operation one,
  // or else lets it go the ordinary way.
  static void begin(Collective& op);

  EnqueuedCall(Collective& op, const gpu::UserStream& stream, std::shared_ptr<Team> team)
      : op_(op), stream_(stream), team_(std::move(team)), exchange_(op, stream) {}

  // In the user's thread, once the ranks have agreed.
  Task<> finish();

 private:
  friend Task<bool> agree_to_enqueue(Collective& op, Sequencer::Turn& turn);

  const char* make_statements();
  bool has_all_statements();
  const char* read_statements();

  Collective& op_;
  gpu::UserStream stream_;
  std::shared_ptr<Team> team_;
  SlotExchange exchange_;
  std::optional<Statements> statements_;
  RecycledVector<int> ranks_;  // of the members, in the job
  RecycledVector<Offer> offers_;
  MPI_Request* order_trial_ = nullptr;
  bool repeats_neighbors_ = false, wants_nccl_ = false, has_rung_ = false, has_hurried_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// For an operation that has one. If it returns false, that has gone, and the call goes the ordinary way.
Task<bool> agree_to_enqueue(Collective& op, Sequencer::Turn& turn);

}  // namespace ferry::coll
