// Device memory shared between processes.
#pragma once
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "gpu/memory.hpp"

namespace ferry::gpu {

// An allocation, as its owner describes it to a peer.
struct Export {
  std::uint64_t id = 0;
  Address start = 0;
  std::uint64_t bytes = 0;
  std::array<char, 64> handle{};
};

// The allocations that this process has offered, and to whom.
class Exports {
 public:
  struct Freed {
    int peer;
    std::uint64_t id;
  };

  // Throws if the driver refuses.
  const Export& offer(const Memory& memory, int peer);
  // Forgets allocations that the application has freed. Their memory stays taken until each of
  // the peers returned here closes its mapping.
  std::vector<Freed> collect_freed();
  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    Export description;
    std::set<int> peers;
  };
  std::map<std::uint64_t, Entry> entries_;
};

// Allocations of up to 1 MiB share pages. The driver refuses one while an earlier one of another size, at
// the same place in the same page, is mapped here.
struct StillMapped {};

// A peer's allocation, mapped here. Closing it waits for every running kernel.
class Import {
 public:
  Import(const Export& remote, Context& context);
  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;
  ~Import();

  const Memory& memory() const { return memory_; }
  // Where one of the owner's addresses is here.
  Address translate(Address remote) const { return remote - remote_start_ + memory_.start; }
  bool overlaps(const Export& other) const {
    return other.start < remote_start_ + memory_.bytes && remote_start_ < other.start + other.bytes;
  }

 private:
  Address remote_start_;
  Memory memory_;
};

// Opening a mapping takes 200 us, so they are kept until their owner frees the memory.
class Imports {
 public:
  using Handle = std::shared_ptr<const Import>;

  // Throws if the driver refuses. It closes no mapping, unless a great deal of freed memory is held.
  Handle open(int peer, const Export& remote, Context& context);
  void forget(int peer, std::uint64_t id);
  // Forgotten mappings, for the caller to drop where waiting does no harm. A close stalls every thread's
  // copies, so there are none until messages pause, unless they hold much memory or keep many
  // messages from their route.
  std::vector<Handle> take_forgotten(bool in_pause);
  bool empty() const { return entries_.empty() && forgotten_.empty(); }

 private:
  struct Key {
    int peer;
    std::uint64_t id;
    Context* context;
    bool operator<(const Key& other) const {
      return std::tie(peer, id, context) < std::tie(other.peer, other.id, other.context);
    }
  };
  struct Entry {
    Handle import;
    std::uint64_t last_use;
  };
  std::size_t forgotten_bytes() const;

  std::map<Key, Entry> entries_;
  std::vector<Handle> forgotten_;
  std::uint64_t uses_ = 0;
  unsigned refusals_ = 0;
};

}  // namespace ferry::gpu
