// The one lock that guards everything in flight in this process, and the pools and streams beneath it.
// It is recursive, because the host MPI may call back into the application, which may call MPI.
#pragma once

namespace ferry {

class Lock {
 public:
  Lock() { acquire(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { release(); }

  // Whether another thread waits for it.
  static bool contended();
  // Lets such a thread have it, and takes it back.
  static void yield();

 private:
  friend class Unlocked;
  static void acquire();
  static void release();
};

// Gives the lock up for a scope, if this thread has it. Every call that can wait for a kernel or for
// another rank is made in one. Other threads change the shared state meanwhile, so look at it again after.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  bool held_;
};

template <class Call>
auto unlocked(const Call& call) {
  const Unlocked scope;
  return call();
}

}  // namespace ferry
