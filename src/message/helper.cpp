#include "message/helper.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

#include "gpu/platform.hpp"
#include "message/engine.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace ferry::message {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds shortest_nap = 20us;
constexpr std::chrono::microseconds longest_nap = 1ms;
// How soon a peer hears that memory which it maps was freed.
constexpr std::chrono::microseconds sweep_period = 20ms;
// So long without work counts as a pause in the messages.
constexpr std::chrono::microseconds pause_length = 300ms;
constexpr std::chrono::microseconds patrol_period = 250ms;
constexpr std::chrono::microseconds until_woken = 1h;

thread_local bool on_helper_thread = false;

// The helper's state between naps.
class Shift {
 public:
  Shift(Engine& engine, std::atomic<bool>& dormant) : engine_(engine), dormant_(dormant) {}

  // Returns how long to sleep.
  std::chrono::microseconds look() {
    const bool driven = std::exchange(seen_, engine_.activity()) != engine_.activity();
    const bool sweep_due = Clock::now() - last_sweep_ >= sweep_period;
    if (driven) last_work_ = Clock::now();
    if (driven && !sweep_due) return nap_ = std::min(2 * nap_, longest_nap / 2);
    if (!ignoring_captures_ && gpu::driver_in_use()) {
      gpu::ignore_graph_captures();
      ignoring_captures_ = true;
    }
    if (sweep_due) sweep();
    return work();
  }

 private:
  void sweep() {
    last_sweep_ = Clock::now();
    std::vector<gpu::Imports::Handle> closing;  // outlives the lock: closing waits for kernels
    const Engine::Lock lock(engine_);
    closing = engine_.exchange().sweep(last_sweep_ - last_work_ >= pause_length);
  }

  std::chrono::microseconds work() {
    const Engine::Lock lock(engine_);
    if (engine_.patrol != nullptr) engine_.patrol();
    if (dormant_ && !engine_.has_work() && !engine_.exchange().has_mappings()) return patrol_period;
    dormant_ = false;
    const bool moved = engine_.advance_thoroughly();
    seen_ = engine_.activity();
    if (moved || engine_.has_work()) last_work_ = Clock::now();
    if (Clock::now() - last_work_ < 5 * sweep_period)
      return nap_ = moved ? shortest_nap : std::min(2 * nap_, longest_nap);
    // Set under the engine's lock, so whoever adds work next sees it.
    dormant_ = true;
    nap_ = shortest_nap;
    return engine_.exchange().has_mappings() ? sweep_period : patrol_period;
  }

  Engine& engine_;
  std::atomic<bool>& dormant_;
  std::uint64_t seen_ = 0;
  std::chrono::microseconds nap_ = longest_nap;
  Clock::time_point last_sweep_;
  Clock::time_point last_work_;
  bool ignoring_captures_ = false;
};

}  // namespace

Helper::Helper() {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

void Helper::serve(Engine& engine) {
  engine_ = &engine;
  wake();
}

bool Helper::is_this_thread() { return on_helper_thread; }

void Helper::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  bell_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Helper::wake() {
  dormant_ = false;
  {
    const std::lock_guard lock(mutex_);
    rung_ = true;
  }
  bell_.notify_one();
}

bool Helper::sleep(Duration length) {
  std::unique_lock lock(mutex_);
  bell_.wait_for(lock, length, [&] { return rung_ || stopping_; });
  rung_ = false;
  return !stopping_;
}

void Helper::run() {
  on_helper_thread = true;
  pthread_setname_np(pthread_self(), "ferry-helper");
  prctl(PR_SET_TIMERSLACK, 5000UL);  // nanoseconds; the default would triple a short nap
  while (engine_ == nullptr) {
    if (!sleep(until_woken)) return;
  }
  Shift shift(*engine_, dormant_);
  for (Duration nap = shortest_nap; sleep(nap);) {
    try {
      nap = shift.look();
    } catch (const std::exception& error) {
      say_once("helper", error.what());
      nap = longest_nap;
    }
  }
}

}  // namespace ferry::message
