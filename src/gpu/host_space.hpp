#pragma once
#include <memory>

#include "gpu/memory.hpp"
#include "support/mapping.hpp"
#include "support/range_allocator.hpp"

namespace ferry::gpu {

// Host memory to stage one payload in: from the pinned pool where it fits, else pageable.
// Large spaces cost nothing until they are written, since most only ever receive a ticket.
class HostSpace {
 public:
  HostSpace() = default;
  // Space that no GPU will touch leaves the pool alone.
  explicit HostSpace(std::size_t bytes, bool for_gpu = true);
  HostSpace(HostSpace&&) noexcept = default;
  HostSpace& operator=(HostSpace&& other) noexcept;
  ~HostSpace();

  Address start() const { return start_; }
  // Call this before using more than the first page. Pins the space for `context` if it can.
  Memory use(Context* context);

 private:
  Address start_ = 0;
  Lease lease_;
  std::unique_ptr<std::byte[]> heap_;
  Mapping mapping_;
  bool touched_ = false;
};

}  // namespace ferry::gpu
