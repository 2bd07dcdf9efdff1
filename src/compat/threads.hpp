// Which threads may call the host MPI. It runs at the level that the program asked for, so the helper thread
// usually may not.
#pragma once
#include <atomic>

namespace ferry {

[[gnu::tls_model("initial-exec")]] inline thread_local constinit bool on_helper_thread = false;
// It changes under the lock.
inline constinit std::atomic<bool> helper_calls_mpi{false};

inline bool may_call_mpi() { return !on_helper_thread || helper_calls_mpi.load(std::memory_order_relaxed); }

// Set when an error handler of the user's was kept from running on the helper thread.
[[gnu::tls_model("initial-exec")]] inline thread_local constinit bool handler_skipped = false;

}  // namespace ferry
