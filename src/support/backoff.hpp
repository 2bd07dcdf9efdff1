#pragma once
#include <algorithm>
#include <chrono>

#include "support/tuning.hpp"

namespace ferry {

// Keeps something off for a while after it has gone wrong, and for twice as long each time that it does
// again.
class Backoff {
 public:
  constexpr Backoff() = default;
  constexpr explicit Backoff(const tuning::BackoffRange& range) : range_(range) {}

  void begin() {
    const Clock::time_point now = Clock::now();
    if (now > end_ + range_.longest) length_ = {};
    length_ = std::clamp<Clock::duration>(2 * length_, range_.shortest, range_.longest);
    end_ = now + length_;
    lasts_ = true;
  }

  bool lasts() { return lasts_ = lasts_ && Clock::now() < end_; }

 private:
  using Clock = std::chrono::steady_clock;
  tuning::BackoffRange range_{tuning::shortest_fused_backoff, tuning::longest_backoff};
  Clock::time_point end_;
  Clock::duration length_{};
  bool lasts_ = false;
};

// Says when to try to get a resource: at first, and some time after each failure.
class Retry {
 public:
  // Once it has said yes, it says no until `failed`. So one thread tries, though that gives up the lock.
  bool is_due() {
    if (!wanted_ || backoff_.lasts()) return false;
    wanted_ = false;
    return true;
  }
  void failed() {
    wanted_ = true;
    backoff_.begin();
  }

 private:
  Backoff backoff_{tuning::resource_backoff};
  bool wanted_ = true;
};

}  // namespace ferry
