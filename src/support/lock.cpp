#include "support/lock.hpp"

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace ferry {
namespace {

constinit std::mutex process_mutex;
constinit std::atomic<int> contenders{0};
constinit std::atomic<std::uint64_t> handovers{0};  // how often a contender has got the lock
[[gnu::tls_model("initial-exec")]] thread_local constinit int lock_depth = 0;

}  // namespace

void Lock::acquire() {
  if (lock_depth++ > 0 || process_mutex.try_lock()) return;
  ++contenders;
  process_mutex.lock();
  --contenders;
  ++handovers;
}

void Lock::release() {
  if (--lock_depth == 0) process_mutex.unlock();
}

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
