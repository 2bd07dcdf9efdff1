#include "support/lock.hpp"

#include <sched.h>

#include <atomic>

#include "support/ticks.hpp"
#include "support/tuning.hpp"

namespace ferry {
namespace {

constinit std::mutex process_mutex;
constinit std::atomic<int> contenders{0};
constinit std::atomic<std::uint64_t> lock_changes{0};  // odd while the lock is held
constinit std::atomic<std::uint64_t> handovers{0};     // how often a contender has got the lock
[[gnu::tls_model("initial-exec")]] thread_local constinit int lock_depth = 0;

void count_change() { lock_changes.store(Lock::changes() + 1, std::memory_order_relaxed); }

}  // namespace

Lock::Lock(std::try_to_lock_t) : held_(lock_depth > 0 || process_mutex.try_lock()) {
  if (held_ && lock_depth++ == 0) count_change();
}

void Lock::acquire() {
  if (lock_depth++ > 0) return;
  if (!process_mutex.try_lock()) {
    ++contenders;
    process_mutex.lock();
    --contenders;
    ++handovers;
  }
  count_change();
}

void Lock::release() {
  if (--lock_depth > 0) return;
  count_change();
  process_mutex.unlock();
}

bool Lock::busy() {
  const std::uint64_t before = changes();
  for (const Ticks start = ticks(); before % 2 == 0 && before == changes();) {
    if (ticks() - start > tuning::ticks_between_calls_of_burst) return false;
  }
  return true;
}

std::uint64_t Lock::changes() { return lock_changes.load(std::memory_order_relaxed); }

bool Lock::held() { return lock_depth > 0; }

bool Lock::nested() { return lock_depth > 1; }

bool Lock::contended() { return contenders.load(std::memory_order_relaxed) > 0; }

// A mutex is not fair: without a pause, a polling thread would take it back every time.
void Lock::yield() {
  constexpr int most_yields = 64;
  const std::uint64_t before = handovers.load(std::memory_order_relaxed);
  const Unlocked scope;
  int yields = 0;
  do {
    sched_yield();
  } while (contended() && handovers.load(std::memory_order_relaxed) == before && ++yields < most_yields);
}

Unlocked::Unlocked() : held_(lock_depth > 0) {
  if (held_) Lock::release();
}

Unlocked::~Unlocked() {
  if (held_) Lock::acquire();
}

}  // namespace ferry
