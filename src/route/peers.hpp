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

using Tables = std::unordered_map<std::uint64_t, std::shared_ptr<const layout::Table>>;

struct Letter {
  std::uint64_t topic;
  std::vector<std::byte> body;
  std::shared_ptr<const Tables> tables;  // its writer may have withdrawn them since
};

// What this rank keeps about one other, from the first message between them.
struct Peer {
  std::unique_ptr<gpu::Arena> pool;
  bool pool_unreachable = false;
  bool ipc_refused = false;
  bool mapped_before = false;

  std::set<std::uint64_t> tables_sent;
  std::size_t table_entries_sent = 0;
  std::shared_ptr<Tables> tables_received = std::make_shared<Tables>();
  std::vector<Letter> letters;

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
  // Who reads the letters on a topic as they come. Others wait in their `Peer`.
  std::unordered_map<std::uint64_t, std::function<void(int peer, Reader& body)>> subscribers;
  std::size_t bytes_being_staged = 0;
  std::size_t bytes_in_pipelines = 0, early_starts = 0;
  std::set<int> chunk_tags_in_use;
  int last_chunk_tag = 0;

  // Where a note's body is put together, if other notes must go before it.
  std::vector<std::byte> draft;
  Writer new_draft() {
    draft.clear();
    return Writer(draft);
  }
};

}  // namespace ferry::route
