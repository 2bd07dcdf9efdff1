// Other processes' device memory, mapped here.
#pragma once
#include <atomic>
#include <memory>
#include <mutex>

#include "gpu/exports.hpp"

namespace ferry::gpu {

// Allocations of up to 1 MiB share pages. The driver refuses one while an earlier one of another size, at
// the same place in the same page, is mapped here.
struct StillMapped {};

// A peer's allocation, mapped here. Destroying it closes the mapping, which gives up the lock and waits for
// every running kernel. `Imports` keeps a handle while anyone else does, so no transfer ever does that.
class Import {
 public:
  Import(const Export& remote, Context& context) : remote_(remote), context_(context) {}
  ~Import();

  const Memory& memory() const { return memory_; }
  // Where one of the owner's addresses is here.
  Address translate(Address remote) const { return remote - remote_.start + memory_.start; }
  // Which shows that this has been freed. Ranges of virtual memory may share parts.
  bool overlaps(const Export& other) const {
    return other.kind != ExportKind::virtual_memory && other.start < remote_.start + remote_.bytes &&
           remote_.start < other.start + other.bytes;
  }

 private:
  friend class Imports;
  // Gives up the lock. Returns false if an earlier mapping is in the way.
  bool map();
  Address open(BlockingCalls& calls);

  const Export remote_;
  Context& context_;
  std::mutex mapping_;  // lets one thread map it while the others wait
  std::atomic<bool> mapped_{false};
  Memory memory_;  // fixed once it is mapped
};

// Opening a mapping takes 200 us, so they are kept until their owner frees the memory. Destroying this
// closes them, so do it without the lock, and after every handle has gone.
class Imports {
 public:
  using Handle = std::shared_ptr<const Import>;

  // May give up the lock. Throws if the driver refuses. It closes no mapping, unless a great deal of freed
  // memory is held. The driver lets one context of each GPU open a peer's IPC handles, so the mapping may be
  // in another one, where only copy engines reach it.
  Handle open(int peer, const Export& remote, Context& context);
  void forget(int peer, std::uint64_t id);
  // Forgotten mappings that nobody uses, for the caller to drop without the lock. A close stalls every
  // thread's copies, so there are none until messages pause, unless they hold much memory or keep many
  // messages from their route.
  std::vector<Handle> take_forgotten(bool in_pause);
  bool empty() const { return entries_.empty() && forgotten_.empty(); }

 private:
  struct Key {
    int peer;
    std::uint64_t id;
    Context* context;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct Entry {
    std::shared_ptr<Import> import;
    std::uint64_t last_use = 0;
  };
  Handle open_in(int peer, const Export& remote, Context& context);
  Context* rival_of(const Context& context, int peer) const;
  void make_room(int peer, const Export& remote);
  std::size_t forgotten_bytes() const;
  std::vector<Handle> take_unused();

  std::map<Key, Entry> entries_;
  std::vector<Handle> forgotten_;
  std::uint64_t uses_ = 0;
  unsigned refusals_ = 0;
};

}  // namespace ferry::gpu
