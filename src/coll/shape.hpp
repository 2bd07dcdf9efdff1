#pragma once
#include <optional>
#include <vector>

#include "coll/call.hpp"
#include "coll/neighbors.hpp"
#include "compat/neighbor_order.hpp"

namespace ferry::coll {

// This rank's place in a call.
struct Shape {
  explicit Shape(const Call& call);

  bool inter = false;
  int rank = 0, size = 0;
  int peers = 0;  // the remote group's size, on an intercommunicator
  bool is_root = false;
  bool is_leaf = false;  // it gives to or takes from the root, which on one group the root does too
  Neighbors neighbors;   // only for a neighbourhood call
  // How many of each side's counts and types MPI looks at on this rank. It ignores the rest.
  int send_blocks = 0, receive_blocks = 0;
};

// False for arguments that the host MPI will refuse, and is left to. A rank with such arguments does
// not join an agreement, so this must not be stricter than any MPI.
bool well_formed(const Call& call, const Shape& shape);

inline compat::NeighborOrder::Form form_of(const Call& call) {
  return {call.receive.counts.varies(), call.timing == Timing::blocking};
}

// The bytes of one block, of a whole reduction, or of all blocks of MPI_Allgatherv. Nothing if the
// ranks of a well-formed call do not all know it.
std::optional<std::size_t> common_bytes(const Call& call, const Shape& shape);

}  // namespace ferry::coll
