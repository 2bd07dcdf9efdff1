// Makes a call follow the current streams of Python's GPU packages. Only Python knows them, and asking it
// takes the GIL, which must not be waited for under the process lock. So a call asks as it begins.
#pragma once
#include <atomic>
#include <initializer_list>

#include "gpu/stream.hpp"
#include "mpi/guarded.hpp"
#include "p2p/completion.hpp"

namespace ferry::mpi {

// Fills in a `gpu::PackageStreams`, or leaves it alone if it fails. Null without `import ferry`.
using StreamFinder = void (*)(void** streams);
inline constinit std::atomic<StreamFinder> stream_finder{nullptr};

// The handle of the type is zero if the call has an array of them.
struct TypedPointer {
  const void* pointer;
  MPI_Datatype type;
};

// Spans one call. It asks only if that may use GPU memory, and throws if Python then fails.
class CurrentStreams : Immovable {
 public:
  template <class Owner>
  [[gnu::always_inline]] CurrentStreams(Owner owner, std::initializer_list<TypedPointer> buffers) {
    if ((buffers.size() == 0 && !std::is_same_v<Owner, Window>) || !wanted()) return;
    if constexpr (std::is_same_v<Owner, Window>) consider_window(owner.handle);
    for (const TypedPointer& buffer : buffers) consider_buffer(buffer);
  }
  explicit CurrentStreams(p2p::Handles persistent_requests) {
    if (wanted()) consider_requests(persistent_requests);
  }
  ~CurrentStreams() {
    if (found_) gpu::set_current_streams(outer_);
  }

 private:
  static bool wanted() { return stream_finder.load(std::memory_order_relaxed) != nullptr && may_ask(); }
  [[gnu::noinline]] static bool may_ask();
  [[gnu::noinline]] void consider_buffer(TypedPointer buffer);
  [[gnu::noinline]] void consider_window(MPI_Win handle);
  [[gnu::noinline]] void consider_requests(p2p::Handles handles);
  void find();

  bool found_ = false;
  gpu::PackageStreams streams_{};
  const gpu::PackageStreams* outer_ = nullptr;
};

}  // namespace ferry::mpi
