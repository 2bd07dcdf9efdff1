#pragma once
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace ferry {

// The thread that polls the progress list while the application computes, or sits in a call that Ferry does
// not drive. It sleeps between rounds, so the message path needs no system call to wake it.
class Helper {
 public:
  // Clean-up that may wait for a kernel, run under the lock. `in_pause` says that messages have paused.
  // Returns whether it should run again soon, even with nothing in flight.
  using Sweep = bool (*)(bool in_pause);

  // Throws if no thread can be made. It does nothing until `serve`.
  Helper();
  void serve(Sweep sweep);
  // Call it without the lock.
  void stop();

  void remind() {
    if (dormant_.load(std::memory_order_relaxed)) wake();
  }
  void wake();

 private:
  using Clock = std::chrono::steady_clock;
  using Duration = std::chrono::microseconds;

  void run();
  // Returns false when it is time to stop.
  bool sleep(Duration length);
  // Both return how long to sleep.
  Duration look();
  Duration work();

  std::atomic<Sweep> sweep_{nullptr};
  std::atomic<bool> dormant_{false};
  std::mutex mutex_;
  std::condition_variable wakeup_;
  bool woken_ = false, stopping_ = false;

  // The thread's own.
  std::uint64_t rounds_seen_ = 0;
  Duration nap_{1};
  Clock::time_point last_sweep_, last_work_;
  bool sweep_wanted_ = false, ignoring_captures_ = false;
  std::thread thread_;
};

}  // namespace ferry
