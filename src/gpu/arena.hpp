#pragma once
#include <vector>

#include "gpu/memory.hpp"
#include "support/backoff.hpp"
#include "support/mapping.hpp"

namespace ferry::gpu {

// A rank's pinned pool as one process sees it, be that its owner or a peer. A slab is pinned when
// a GPU first needs it, and again if a reset has undone that. It is never unpinned.
class Arena {
 public:
  Arena(Mapping mapping, bool own);

  static std::size_t slab_bytes_for(std::size_t pool_bytes);
  std::size_t slab_bytes() const { return slab_bytes_; }
  Address start() const { return mapping_.start(); }
  std::size_t bytes() const { return mapping_.bytes(); }
  // Whether the range lies within one slab.
  bool holds(std::size_t offset, std::size_t bytes) const;

  // The slab around `address`, ready for `context`. It is pageable if there is no context or if
  // pinning is refused. May give up the lock.
  Memory memory_at(Address address, Context* context);

 private:
  struct Slab {
    Memory memory;
    Backoff refusal{tuning::resource_backoff};
    Context* pinned_in = nullptr;  // guarded by the mutex of `pin`, not by the lock
  };
  void pin(Slab& slab, Address start, Context& context) const;

  Mapping mapping_;
  bool own_;
  std::size_t slab_bytes_;
  std::vector<Slab> slabs_;
};

}  // namespace ferry::gpu
