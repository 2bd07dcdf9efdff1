#pragma once
#include <atomic>

#include "runtime/helper.hpp"
#include "runtime/job.hpp"
#include "runtime/requests.hpp"

namespace ferry {

// What Ferry has for as long as MPI runs. The lock guards all but the atomics.
struct Engine {
  explicit Engine(const Job& of) : job(of) {}

  const Job& job;
  Requests requests;
  Helper* helper = nullptr;               // without it, no message takes a ticket
  std::atomic<bool> user_threads{false};  // the program may be inside MPI on several threads at once
  // Sessions have outlived MPI_Finalize. Tickets that are under way are still answered, but none is sent any
  // more, since a peer may end its engine and start a solitary one.
  bool outlived_world = false;
  bool closing = false;  // no ticket is answered any more
};

// Null unless MPI is running, in a job that has a GPU driver somewhere.
inline std::atomic<Engine*> running_engine{nullptr};

inline Engine& engine() { return *running_engine.load(std::memory_order_relaxed); }

}  // namespace ferry
