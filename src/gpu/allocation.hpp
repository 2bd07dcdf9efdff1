#pragma once
#include "gpu/memory.hpp"

namespace ferry::gpu {

// GPU memory that Ferry allocates for the application: in the calling thread's context, or else on
// the first GPU. Making and destroying it give up the lock. Destroying it is safe in any thread.
class Allocation {
 public:
  // Throws if there is no room.
  explicit Allocation(std::size_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  Address start() const { return start_; }

 private:
  Context* context_;
  Address start_ = 0;
};

}  // namespace ferry::gpu
