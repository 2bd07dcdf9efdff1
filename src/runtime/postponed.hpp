// Clean-up that must wait for the end of one of the program's calls: it calls the host MPI, which may run the
// user's callbacks. Nothing here needs the lock.
#pragma once
#include <atomic>
#include <functional>

namespace ferry {

void postpone(std::function<void()> work);
inline constinit std::atomic<bool> any_postponed{false};
// Call it without the lock.
void run_postponed();

}  // namespace ferry
