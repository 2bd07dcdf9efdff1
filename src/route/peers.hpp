#pragma once
#include <memory>
#include <set>
#include <unordered_map>

#include "gpu/arena.hpp"
#include "gpu/ipc.hpp"
#include "layout/table.hpp"
#include "route/channel.hpp"
#include "route/job.hpp"
#include "support/shared_file.hpp"

namespace ferry::route {

// What this rank keeps about one other, from the first message between them.
struct Peer {
  std::unique_ptr<gpu::Arena> pool;
  bool pool_unreachable = false;
  bool ipc_refused = false;

  std::set<std::uint64_t> tables_sent;
  std::size_t table_entries_sent = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<const layout::Table>> tables_received;

  // Maps the peer's pinned pool, once. Null if that cannot be done.
  gpu::Arena* reach_pool(const SharedFile::Key& key);
};

// Everything that a route uses to reach other ranks.
struct Links {
  explicit Links(const Job& of) : job(of), channel(of.control()) {}

  const Job& job;
  Channel channel;
  gpu::Exports exports;
  gpu::Imports imports;
  std::unordered_map<int, Peer> peers;
  std::size_t bytes_being_staged = 0;
};

}  // namespace ferry::route
