// The one lock that guards everything in flight in this process, and the pools and streams beneath it.
// It is recursive, because the host MPI may call back into the application, which may call MPI.
#pragma once
#include <cstdint>
#include <mutex>
#include <optional>

#include "support/immovable.hpp"

namespace ferry {

class Lock : Immovable {
 public:
  Lock() { acquire(); }
  ~Lock() {
    if (held_) release();
  }

  // Takes it only if that needs no wait.
  explicit Lock(std::try_to_lock_t);
  explicit operator bool() const { return held_; }

  static bool held();
  // Whether this thread has it more than once.
  static bool nested();
  // Whether another thread waits for it.
  static bool contended();
  // Whether another thread has it, or takes it within a moment. It spins for that moment.
  static bool busy();
  // Grows by one whenever any thread takes it or gives it up.
  static std::uint64_t changes();
  // Lets such a thread have it, and takes it back.
  static void yield();

 private:
  friend class Unlocked;
  static void acquire();
  static void release();

  bool held_ = true;
};

// Unlike a second Lock, it leaves an `Unlocked` inside it able to give the lock up.
class LockUnlessHeld {
 public:
  LockUnlessHeld() {
    if (!Lock::held()) lock_.emplace();
  }

 private:
  std::optional<Lock> lock_;
};

// Gives the lock up for a scope, if this thread has it. Every call that can wait for a kernel or for
// another rank is made in one. Other threads change the shared state meanwhile, so look at it again after.
class Unlocked : Immovable {
 public:
  Unlocked();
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
