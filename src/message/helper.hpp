#pragma once
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace ferry::message {

class Engine;

// The thread that moves transfers while the application computes, or sits in a call that Ferry
// does not drive. It sleeps between looks, so the message path needs no system call to wake it.
class Helper {
 public:
  // Throws if no thread can be made. It does nothing until `serve`.
  Helper();
  void serve(Engine& engine);
  void stop();
  static bool is_this_thread();

  // Says that there is work, which costs a system call only after a long quiet.
  void remind() {
    if (dormant_.load(std::memory_order_relaxed)) wake();
  }
  void wake();

 private:
  using Duration = std::chrono::microseconds;
  void run();
  // Returns false when it is time to stop.
  bool sleep(Duration length);

  std::atomic<Engine*> engine_{nullptr};
  std::atomic<bool> dormant_{false};
  std::mutex mutex_;
  std::condition_variable bell_;
  bool rung_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ferry::message
