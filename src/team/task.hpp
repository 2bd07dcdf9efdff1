// Coroutines that wait by polling. Make, poll and destroy them under the engine's lock.
//
// GCC 12 miscompiles a co_await in a condition or beside a braced temporary: assign it to a local.
#pragma once
#include <coroutine>
#include <exception>

#include "support/recycling.hpp"

namespace ferry::team {

// Grows whenever any task takes a step.
inline std::uint64_t steps_taken = 0;

// What a suspended task waits for.
struct Condition {
  bool (*holds)(void*) = nullptr;
  void* subject = nullptr;
};

template <class Awaiter>
Condition readiness_of(Awaiter* awaiter) {
  return {[](void* subject) { return static_cast<Awaiter*>(subject)->await_ready(); }, awaiter};
}

// `co_await Until(ready)` goes on once `ready()`, and throws what that throws.
template <class Ready>
class Until {
 public:
  explicit Until(Ready ready) : ready_(ready) {}

  bool await_ready() noexcept {
    try {
      return ready_();
    } catch (...) {
      failure_ = std::current_exception();
      return true;
    }
  }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> waiter) {
    waiter.promise().awaited = readiness_of(this);
  }
  void await_resume() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Ready ready_;
  std::exception_ptr failure_;
};

template <class T>
struct Result {
  void return_value(T returned) { value = std::move(returned); }
  T take() { return std::move(value); }
  T value{};
};

template <>
struct Result<void> {
  void return_void() {}
  void take() {}
};

// It starts when it is first polled or awaited. Arguments that are references must outlive it.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : Result<T>, Recycled {
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    Condition awaited;
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
  ~Task() {
    if (frame_) frame_.destroy();
  }

  // Runs as far as it can, and returns whether that was the end.
  bool await_ready() noexcept {
    while (!frame_.done()) {
      const Condition& awaited = frame_.promise().awaited;
      if (awaited.holds != nullptr && !awaited.holds(awaited.subject)) return false;
      ++steps_taken;
      frame_.resume();
    }
    return true;
  }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> waiter) {
    waiter.promise().awaited = readiness_of(this);
  }
  T await_resume() {
    if (frame_.promise().failure) std::rethrow_exception(frame_.promise().failure);
    return frame_.promise().take();
  }

 private:
  explicit Task(std::coroutine_handle<promise_type> frame) : frame_(frame) {}
  std::coroutine_handle<promise_type> frame_;
};

}  // namespace ferry::team
