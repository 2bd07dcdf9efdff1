#include "team/queue.hpp"

#include "team/effort.hpp"

namespace ferry::team {

void Queue::push(Effort& effort, Task<> task) {
  entries_.push_back({&effort, std::move(task)});
  empty_ = false;
  message::engine().adopt(shared_from_this());
}

void Queue::wait() const {
  if (!over()) message::Engine::Lock(message::engine()).drive([&] { return over(); });
}

bool Queue::advance() noexcept {
  const std::uint64_t before = steps_taken;
  while (!entries_.empty() && entries_.front().task.await_ready()) {
    Effort& effort = *entries_.front().effort;
    effort.catching([&] { entries_.front().task.await_resume(); });
    entries_.pop_front();
    effort.over = true;
  }
  empty_.store(entries_.empty(), std::memory_order_release);
  return steps_taken != before;
}

}  // namespace ferry::team
