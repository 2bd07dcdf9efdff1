#include "runtime/helper.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include "compat/ompio.hpp"
#include "gpu/platform.hpp"
#include "runtime/progress.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace ferry {

Helper::Helper() {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

void Helper::serve(Sweep sweep) {
  sweep_ = sweep;
  wake();
}

void Helper::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wakeup_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Helper::wake() {
  dormant_ = false;
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
  }
  wakeup_.notify_one();
}

bool Helper::sleep(Duration length) {
  std::unique_lock lock(mutex_);
  wakeup_.wait_for(lock, length, [&] { return woken_ || stopping_; });
  woken_ = false;
  return !stopping_;
}

Helper::Duration Helper::look() {
  const bool driven = std::exchange(rounds_seen_, rounds_made()) != rounds_made() || Lock::busy();
  const bool sweep_due = Clock::now() - last_sweep_ >= tuning::sweep_period;
  if (driven) last_work_ = Clock::now();
  if (driven && !sweep_due) return nap_ = std::min(2 * nap_, tuning::longest_nap / 2);
  if (!ignoring_captures_ && gpu::driver_in_use()) {
    gpu::ignore_graph_captures();
    ignoring_captures_ = true;
  }
  const Lock lock;
  if (sweep_due) {
    last_sweep_ = Clock::now();
    sweep_wanted_ = sweep_.load()(last_sweep_ - last_work_ >= tuning::pause_length);
  }
  return work();
}

Helper::Duration Helper::work() {
  const bool moved = advance(dormant_ && !has_work() && !sweep_wanted_ ? Round::patrol : Round::thorough);
  rounds_seen_ = rounds_made();
  if (moved || has_work()) last_work_ = Clock::now();
  // Set under the lock, so whoever adds work next sees it.
  dormant_ = Clock::now() - last_work_ >= tuning::quiet_before_dormant;
  if (!dormant_) return nap_ = moved ? tuning::shortest_nap : std::min(2 * nap_, tuning::longest_nap);
  nap_ = tuning::shortest_nap;
  return sweep_wanted_ ? tuning::sweep_period : tuning::patrol_period;
}

void Helper::run() {
  compat::on_helper_thread = true;
  pthread_setname_np(pthread_self(), "ferry-helper");
  prctl(PR_SET_TIMERSLACK, 5000UL);  // nanoseconds; the default would triple a short nap
  while (sweep_ == nullptr) {
    if (!sleep(std::chrono::hours(1))) return;
  }
  for (Duration nap = nap_ = tuning::shortest_nap; sleep(nap);) {
    try {
      nap = look();
    } catch (const std::exception& error) {
      say_once("helper", error.what());
      nap = tuning::longest_nap;
    }
  }
}

}  // namespace ferry
