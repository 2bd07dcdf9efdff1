// With sessions, the host MPI can be finalized and started again, which voids all its handles.
#pragma once
#include <atomic>
#include <functional>
#include <mutex>

#include "compat/host_mpi.hpp"

namespace ferry {

// `forget` runs once, at the next `forget_host_objects`.
void at_end_of_host_mpi(std::function<void()> forget);
// Call while the host MPI still runs, and no other thread uses Ferry.
void forget_host_objects();

// An object of the host MPI's that Ferry makes on first use, and keeps until that MPI ends.
template <class Handle>
class LazyHandle {
 public:
  // Both take a pointer to the handle, and return an MPI error code.
  template <class Make, class Free>
  Handle get(const Make& make, const Free& free) {
    return made_.load(std::memory_order_acquire) ? handle_ : make_once(make, free);
  }

 private:
  template <class Make, class Free>
  [[gnu::noinline]] Handle make_once(const Make& make, const Free& free) {
    const std::lock_guard lock(mutex_);
    if (made_) return handle_;
    check_mpi(make(&handle_));
    at_end_of_host_mpi([this, free] {
      made_ = false;
      free(&handle_);
    });
    made_ = true;
    return handle_;
  }

  std::mutex mutex_;
  std::atomic<bool> made_{false};
  Handle handle_{};
};

// The key of a communicator attribute that is not copied.
class CommKey {
 public:
  constexpr explicit CommKey(MPI_Comm_delete_attr_function* discard) : discard_(discard) {}

  int get() {
    return key_.get(
        [&](int* key) { return PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, discard_, key, nullptr); },
        [](int* key) { return PMPI_Comm_free_keyval(key); });
  }

 private:
  MPI_Comm_delete_attr_function* discard_;
  LazyHandle<int> key_;
};

}  // namespace ferry
