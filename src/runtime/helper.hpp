#pragma once
#include <future>
#include <thread>

#include "runtime/node.hpp"

namespace ferry {

// The thread that polls the progress list while the application computes, or sits in a call that Ferry does
// not drive. It naps between rounds, so the message path needs no system call to wake it. After a long quiet
// it is dormant, and then has a doorbell.
class Helper {
 public:
  // Clean-up that may wait for a kernel, run under the lock. `in_pause` says that messages have paused.
  // Returns whether it should run again soon, even with nothing in flight.
  using Sweep = bool (*)(bool in_pause);
  struct Duties {
    RankState* own = nullptr;
    Sweep sweep = nullptr;
    bool has_remote_peers = false;  // which cannot ring
  };

  // Throws if no thread can be made. It does nothing until `serve`.
  Helper();
  void serve(const Duties& duties);
  // After `serve`, and without the lock.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;
  using Duration = std::chrono::microseconds;

  void run();
  // Both return how long to sleep.
  Duration look(bool was_rung);
  Duration work();

  Duties duties_;
  std::promise<void> serving_;
  std::atomic<bool> stopping_{false};

  // The thread's own.
  std::uint64_t rounds_seen_ = 0, work_seen_ = 0;
  std::uint32_t wanted_ = 0;  // of the doorbell; 0 unless it is dormant
  Duration nap_{1};
  Clock::time_point last_sweep_, last_round_, last_work_;
  bool sweep_wanted_ = false;
  std::thread thread_;
};

}  // namespace ferry
