#pragma once
#include "gpu/context.hpp"
#include "gpu/platform.hpp"

namespace ferry::gpu {

// GPU memory that Ferry allocates for the application: in the calling thread's context, or else on
// the first GPU. Making and destroying it give up the lock. Destroying it is safe in any thread.
class Allocation : Immovable {
 public:
  // Throws if there is no room.
  explicit Allocation(std::size_t bytes)
      : start_(BlockingScope(context_)->allocate(bytes, "allocating GPU memory")) {}
  ~Allocation() { release(context_, &BlockingCalls::free, start_); }

  Address start() const { return start_; }

 private:
  static Context& choose_context() {
    if (!initialize_and_find_gpu()) throw Error(Fault::device, "there is no GPU to allocate memory on");
    return context_of({.kind = Kind::device, .ordinal = 0, .owner = device().current_context()});
  }

  Context& context_ = choose_context();
  Address start_;
};

}  // namespace ferry::gpu
