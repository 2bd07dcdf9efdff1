// No rank knows where the others keep their buffers, so they agree on the way that a call takes.
#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// False for a call that every rank knows to be small. `bytes` are its `common_bytes`.
bool needs_agreement(const Call& call, const Shape& shape, std::optional<std::size_t> bytes,
                     bool on_one_node);

// It runs on the progress list, since a non-blocking call may be launched without waiting for its end.
struct Agreement {
  OperationContext context;
  std::uint64_t words = 0;  // this rank's, and once it is complete, those of all
  bool complete = false;

  bool rules_out_nccl() const;
  bool was_skipped() const;  // by any rank
  bool any_has_had_gpu_buffer() const;
};

// Returns why the host MPI runs the call, or null if the team does. It ends the turn only in the latter case.
Task<const char*> select_way(Collective& op, Sequencer::Turn& turn);

// Collective, in the call's turn. Complete the request before asking the team for that order.
Task<MPI_Request*> try_neighbor_order(Collective& op, const Sequencer::Turn& turn);

constexpr const char* too_small = "below FERRY_COLLECTIVE_THRESHOLD";

}  // namespace ferry::coll
