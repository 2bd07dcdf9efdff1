// One-sided calls on host memory at the target, on their way to the host MPI. One that follows a busy stream
// waits here, and so do the atomic calls behind it, which MPI keeps in order. They go on in a call that
// completes them, never from the progress list.
#pragma once
#include <deque>
#include <thread>

#include "rma/access.hpp"
#include "runtime/operation.hpp"

namespace ferry::rma {

// Whether any window's queue has a call. It needs no lock.
bool any_queued_accesses();

class AccessQueue : Immovable {
 public:
  // What a request for the call would wait for.
  std::shared_ptr<Operation> submit(const Access& access);
  // Returns once the host MPI has the calls that are queued now. It throws the first error of one that has no
  // request.
  void drain();
  bool empty() const { return queued_.empty(); }

 private:
  class Call;

  void launch_ready();

  std::deque<std::shared_ptr<Call>> queued_;
  std::thread::id launcher_;  // it gives up the lock while the first is launched
  std::exception_ptr error_;
};

}  // namespace ferry::rma
