#pragma once
#include <memory>
#include <set>
#include <unordered_map>

#include "gpu/arena.hpp"
#include "layout/table.hpp"
#include "support/shared_file.hpp"
#include "transport/mailbox.hpp"

namespace ferry::transport {

using Tables = std::unordered_map<std::uint64_t, std::shared_ptr<const layout::Table>>;

// What this rank keeps about one other, from the first control message between them.
struct Peer {
  std::unique_ptr<gpu::Arena> pool;
  Backoff pool_refusal;
  Backoff ipc_refusal{tuning::mapping_backoff};
  bool mapped_before = false;
  bool offered_slots = false, takes_slots = false;  // of this rank's, for eager messages
  OwnMailbox own_mailbox;                           // for its messages
  std::shared_ptr<PeersMailbox> its_mailbox;        // null until it has granted one
  // Its long messages from this rank's pinned memory go to host memory, and so are best left to the host MPI.
  bool receives_on_host = false;
  // This rank has told it the same, and takes that back after so many of its messages have gone to a GPU.
  unsigned gpu_receives_to_retract = 0, retractions = 0;

  std::set<std::uint64_t> tables_sent;
  std::size_t table_entries_sent = 0;
  std::shared_ptr<Tables> tables_received;  // null for none

  // Maps the peer's pinned pool, once. Null if that cannot be done.
  gpu::Arena* reach_pool(const SharedFile::Key& key);
};

Peer& peer_of(int rank);

[[noreturn]] inline void protocol_error() { throw Error(Fault::peer, "a peer broke the protocol"); }

}  // namespace ferry::transport
