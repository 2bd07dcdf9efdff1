// Failures that are found after their call has returned. The program's next MPI call raises them.
#pragma once
#include <atomic>
#include <exception>

#include "runtime/topic.hpp"

namespace ferry {

// Safe in any thread. The communicator is named by its id; if it has gone, MPI_COMM_WORLD gets the error.
void report_late_failure(Topic communicator, std::exception_ptr failure) noexcept;
inline constinit std::atomic<bool> any_late_failure{false};
// For one communicator's: calls its handler with the first, says the others' causes, and returns the first's
// code.
int raise_late_failures() noexcept;

}  // namespace ferry
