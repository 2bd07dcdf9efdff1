#pragma once
#include <algorithm>
#include <chrono>

#include "support/tuning.hpp"

namespace ferry::gpu {

// Keeps something off for a while after it has gone wrong, and for twice as long each time that it does
// again.
class Backoff {
 public:
  void begin() {
    const Clock::time_point now = Clock::now();
    if (now > end_ + tuning::longest_backoff) length_ = {};
    length_ =
        std::clamp<Clock::duration>(2 * length_, tuning::shortest_fused_backoff, tuning::longest_backoff);
    end_ = now + length_;
    lasts_ = true;
  }

  bool lasts() { return lasts_ = lasts_ && Clock::now() < end_; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point end_;
  Clock::duration length_{};
  bool lasts_ = false;
};

}  // namespace ferry::gpu
