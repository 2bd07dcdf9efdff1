#pragma once
#include <chrono>

#include "gpu/node_gpu_table.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

// Times device copies, to learn whether they wait for another process's turn to end. Only time in
// which a copy was seen unfinished counts, so a thread that looks late adds nothing.
class TurnTimer {
 public:
  // For a batch that found its stream idle.
  void start(std::uint64_t batch, std::size_t bytes) {
    batch_ = batch;
    due_ = Clock::now() + tuning::turn_grace +
           std::chrono::nanoseconds(bytes / tuning::device_bytes_per_nanosecond);
  }

  void observed(std::uint64_t finished) {
    if (batch_ == 0) return;
    if (finished >= batch_) return finish();
    if (last_look_ > due_) wait_ = last_look_ - due_ + tuning::turn_grace;
    last_look_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void finish() {
    batch_ = 0;
    if (wait_.count() > 0) report_wait_for_turn(std::exchange(wait_, {}));
  }

  std::uint64_t batch_ = 0;
  Clock::time_point due_, last_look_;
  std::chrono::nanoseconds wait_{};
};

}  // namespace ferry::gpu
