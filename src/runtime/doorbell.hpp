#pragma once
#include <atomic>
#include <chrono>
#include <cstdint>

namespace ferry {

// What a helper thread sleeps on. It works in shared memory that starts as zeros, and needs no lock.
class Doorbell {
 public:
  // The news that a dormant helper can ask to be woken for.
  static constexpr std::uint32_t work = 1;      // anything that it has to act on
  static constexpr std::uint32_t answers = 2;   // a control message that a task may be waiting for
  static constexpr std::uint32_t matching = 4;  // a call in which the host MPI may match a ticket

  // It costs a system call only if the helper has asked for that news.
  void tell(std::uint32_t news) {
    if ((word_.load(std::memory_order_relaxed) & news) != 0) ring();
  }
  void ring();

  // The helper's. Returns whether it was rung.
  bool sleep(std::chrono::microseconds length, std::uint32_t wanted);

 private:
  static constexpr std::uint32_t rung = 8;
  std::atomic<std::uint32_t> word_{0};
};

}  // namespace ferry
