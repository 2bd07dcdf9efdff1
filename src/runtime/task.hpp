// Coroutines that never block: whoever owns one polls it. Make, poll and destroy them under the lock.
//
// GCC 12 miscompiles a co_await in a condition or beside a braced temporary: assign it to a local.
#pragma once
#include <coroutine>
#include <cstdint>
#include <exception>
#include <utility>

#include "support/recycling.hpp"

namespace ferry {

// Grows whenever any task gets further.
inline std::uint64_t steps_taken = 0;
// Set by a task that must be polled again in the next round, and not only when a WaitList wakes it.
[[gnu::tls_model("initial-exec")]] inline thread_local constinit bool wants_polling = false;

// What a task can await. `Derived::await_ready` is asked until it says yes.
template <class Derived>
struct Awaitable {
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> waiter) {
    waiter.promise().awaited = static_cast<Derived*>(this);
    waiter.promise().is_ready = [](void* awaited) { return static_cast<Derived*>(awaited)->await_ready(); };
  }
};

// `co_await Until(ready)` goes on once `ready()`, and throws what that throws. Unless it is `Polled`,
// `ready` must itself see to it that the task is polled again.
template <class Ready, bool Polled = true>
class Until : public Awaitable<Until<Ready, Polled>> {
 public:
  explicit Until(Ready ready) : ready_(ready) {}

  bool await_ready() noexcept {
    try {
      if (ready_()) return true;
      if (Polled) wants_polling = true;
      return false;
    } catch (...) {
      failure_ = std::current_exception();
      return true;
    }
  }
  void await_resume() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Ready ready_;
  std::exception_ptr failure_;
};

// For a condition that changes only when other work of the same top-level task does.
template <class Ready>
Until<Ready, false> once(Ready ready) {
  return Until<Ready, false>(ready);
}

template <class T>
struct TaskResult {
  void return_value(T returned) { value = std::move(returned); }
  T take() { return std::move(value); }
  T value{};
};

template <>
struct TaskResult<void> {
  void return_void() {}
  void take() {}
};

// It starts when it is first polled or awaited. Arguments that are references must outlive it.
template <class T = void>
class [[nodiscard]] Task : public Awaitable<Task<T>> {
 public:
  struct promise_type : TaskResult<T>, Recycled {
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    void* awaited = nullptr;
    bool (*is_ready)(void* awaited) = nullptr;
    std::exception_ptr failure;
  };

  // One that is over.
  Task() = default;
  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(frame_, other.frame_);
    return *this;
  }
  ~Task() {
    if (frame_) frame_.destroy();
  }

  // False for one that was made empty.
  explicit operator bool() const { return static_cast<bool>(frame_); }

  // Runs as far as it can, and returns whether that was the end.
  bool poll() noexcept {
    while (frame_ && !frame_.done()) {
      const promise_type& promise = frame_.promise();
      if (promise.awaited != nullptr && !promise.is_ready(promise.awaited)) return false;
      ++steps_taken;
      frame_.resume();
    }
    return true;
  }
  // After the end. It throws what the coroutine threw.
  T result() {
    if (!frame_) return T();
    if (frame_.promise().failure) std::rethrow_exception(frame_.promise().failure);
    return frame_.promise().take();
  }

  bool await_ready() noexcept { return poll(); }
  T await_resume() { return result(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> frame) : frame_(frame) {}

  std::coroutine_handle<promise_type> frame_;
};

}  // namespace ferry
