// While the program sits in a blocking call of the host MPI's, only the helper thread polls the progress
// list, and that usually may not call MPI. So first the program's thread does what a peer may need of it.
#pragma once
#include "runtime/progress.hpp"

namespace ferry {

// Stands for calls of the host MPI's that a task has yet to make, and that a peer may be waiting for. Once it
// `is_due`, the task must get to them without waiting for any other rank's program. It needs the lock.
class Obligation : Immovable {
 public:
  Obligation();
  ~Obligation() { meet(); }

  void meet();
  static bool is_due();

 private:
  bool met_ = false;
};

// While one lasts, a host MPI that can makes rounds of the progress list whenever it waits in one of the
// program's threads. It needs the lock.
class PollingFromHostMpi : Immovable {
 public:
  PollingFromHostMpi();
  ~PollingFromHostMpi();
  static bool is_possible();
};

// While one lasts, the host MPI may run an operation of the user's in any thread that polls it. So unless the
// program asked for threads, the helper does not call MPI. It must, though, while the program is blocked with
// GPU data in flight in a host MPI that cannot poll for that. It needs the lock.
class UserCodePending : Immovable {
 public:
  UserCodePending();
  ~UserCodePending();
  // Whether there is any need for one.
  static bool matters();

 private:
  PollingFromHostMpi polling_;
};

// Whether nothing is in flight, and the helper can do all that turns up while this thread, which has the
// lock, blocks in the host MPI.
bool helper_can_take_over();

// Spans a blocking call of the host MPI's. Make it without the lock.
class Blocking : Immovable {
 public:
  Blocking() {
    if (!quiet()) hand_over();
    tell_helper(Doorbell::matching);
  }
  ~Blocking() {
    if (lent_) take_back();
  }

 private:
  void hand_over();
  static void take_back();

  bool lent_ = false;  // see UserCodePending
};

template <class Call>
int call_blocking(const Call& call) {
  const Unlocked unlocked;
  const Blocking blocking;
  return call();
}

}  // namespace ferry
