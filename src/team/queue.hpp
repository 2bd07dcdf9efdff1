#pragma once
#include <deque>

#include "message/engine.hpp"
#include "team/task.hpp"

namespace ferry::team {

class Effort;

// Runs collectives one at a time, in the order of their calls, which is the same on every rank.
class Queue final : public message::Chore, public std::enable_shared_from_this<Queue> {
 public:
  // Needs the lock. The effort must last until it is `over`.
  void push(Effort& effort, Task<> task);
  // Returns when the queue is empty. It takes the lock only if it has to wait.
  void wait() const;

  bool advance() noexcept override;
  bool over() const override { return empty_.load(std::memory_order_acquire); }

 private:
  struct Entry {
    Effort* effort;
    Task<> task;
  };
  std::deque<Entry> entries_;
  std::atomic<bool> empty_{true};
};

}  // namespace ferry::team
