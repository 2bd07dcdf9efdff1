#pragma once
#include <optional>
#include <vector>

#include "coll/call.hpp"
#include "coll/neighbors.hpp"
#include "compat/neighbor_order.hpp"
#include "runtime/communicator.hpp"

namespace ferry::coll {

// This rank's place in a call.
struct Shape : Communicator::Place {
  explicit Shape(const Call& call);

  bool is_root = false;
  bool is_leaf = false;  // it gives to or takes from the root, which on one group the root does too
  Neighbors neighbors;   // only for a neighbourhood call
  // How many of each side's counts and types MPI looks at on this rank. It ignores the rest.
  int send_blocks = 0, receive_blocks = 0;
};

// False for arguments that the host MPI will refuse, and is left to. A rank with such arguments does
// not join an agreement, so this must not be stricter than any MPI.
bool well_formed(const Call& call, const Shape& shape);

// For a well-formed call, so that the helper thread can use them.
void analyse_types(const Call& call, const Shape& shape);

inline compat::NeighborOrder::Form form_of(const Call& call) {
  return {call.receive.counts.varies(), call.timing == Timing::blocking};
}

// The bytes of one block, of a whole reduction, or of all blocks of MPI_Allgatherv. Nothing if the
// ranks of a well-formed call do not all know it.
std::optional<std::size_t> common_bytes(const Call& call, const Shape& shape);

}  // namespace ferry::coll
