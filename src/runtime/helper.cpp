#include "runtime/helper.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include "runtime/progress.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace ferry {

Helper::Helper() {
  const SignalsBlocked blocked;
  thread_ = std::thread([this, serving = serving_.get_future()] {
    serving.wait();
    run();
  });
}

void Helper::serve(const Duties& duties) {
  duties_ = duties;
  serving_.set_value();
}

void Helper::stop() {
  stopping_ = true;
  duties_.own->doorbell.ring();
  thread_.join();
}

// Rounds alone do not keep it awake, since a program with only host buffers makes some too. A thread that has
// waited for the lock may take longer to wake than a nap, and would then never get it.
Helper::Duration Helper::look(bool was_rung) {
  const Clock::time_point now = Clock::now();
  const bool driven =
      std::exchange(rounds_seen_, rounds_made()) != rounds_made() || Lock::contended() || Lock::busy();
  if (std::exchange(work_seen_, work_added()) != work_added() || was_rung) last_work_ = now;
  if (driven) last_round_ = now;
  const bool sweep_due = now - last_sweep_ >= tuning::sweep_period;
  if (driven && !sweep_due && now - last_work_ < tuning::quiet_before_dormant) {
    wanted_ = 0;
    return nap_ = std::min(2 * nap_, tuning::longest_nap / 2);
  }
  const Lock lock;
  if (sweep_due) {
    last_sweep_ = now;
    sweep_wanted_ = duties_.sweep(now - std::max(last_round_, last_work_) >= tuning::pause_length);
  }
  return work();
}

Helper::Duration Helper::work() {
  const bool has_tickets = duties_.own->unclaimed_tickets.load(std::memory_order_relaxed) > 0;
  const bool polls_network = duties_.has_remote_peers && may_call_mpi();
  const bool patrols = wanted_ != 0 && !has_work() && !has_tickets && !polls_network;
  wants_polling = false;
  const bool moved = advance(patrols ? Round::patrol : Round::thorough);
  rounds_seen_ = rounds_made();
  const Clock::time_point now = Clock::now();
  if (moved || wants_polling || has_polled_tasks()) last_work_ = now;
  if (now - last_work_ < tuning::quiet_before_dormant) {
    wanted_ = 0;
    return nap_ = moved ? tuning::shortest_nap : std::min(2 * nap_, tuning::longest_nap);
  }
  nap_ = tuning::shortest_nap;
  const std::uint32_t wanted = Doorbell::work | (has_parked_tasks() ? Doorbell::answers : 0) |
                               (has_tickets || polls_network ? Doorbell::matching : 0);
  // News may have crossed the wish, so it looks once more before it sleeps for long.
  if (std::exchange(wanted_, wanted) != wanted) return tuning::longest_nap;
  if (polls_network && has_work()) return tuning::network_patrol_period;
  return sweep_wanted_ ? tuning::dormant_sweep_period : tuning::patrol_period;
}

void Helper::run() {
  on_helper_thread = true;
  pthread_setname_np(pthread_self(), "ferry-helper");
  prctl(PR_SET_TIMERSLACK, 5000UL);  // nanoseconds; the default would triple a short nap
  for (Duration nap = nap_ = tuning::shortest_nap;;) {
    const bool was_rung = duties_.own->doorbell.sleep(nap, wanted_);
    if (stopping_) return;
    try {
      nap = look(was_rung);
    } catch (const std::exception& error) {
      say_once("helper", error.what());
      nap = tuning::longest_nap;
    }
  }
}

}  // namespace ferry
