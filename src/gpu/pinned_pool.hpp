#pragma once
#include "gpu/arena.hpp"
#include "support/range_allocator.hpp"
#include "support/shared_file.hpp"

namespace ferry::gpu {

// This rank's host memory for GPU copies, FERRY_PINNED_POOL in all, which its peers can map.
class PinnedPool {
 public:
  // Half is kept for chunks of matched messages, which always drain. However many messages wait
  // for a match in the other half, the matched ones still move.
  enum class Use { waiting, moving };

  // Empty if that half is full, or if `bytes` is more than a slab.
  Lease take(std::size_t bytes, Use use) { return {use == Use::waiting ? waiting_ : moving_, bytes}; }
  Arena& arena() { return arena_; }
  // Names no process if the system gave no shared memory.
  const SharedFile::Key& key() const { return key_; }

  // Made on first use; until a slab is touched it is only addresses.
  static PinnedPool& instance();

 private:
  PinnedPool();
  Mapping map();

  SharedFile::Key key_;
  std::optional<SharedFile> file_;
  Arena arena_;
  RangeAllocator waiting_, moving_;
};

}  // namespace ferry::gpu
