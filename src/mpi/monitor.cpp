#include "mpi/monitor.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <thread>

#include "mpi/wait_warning.hpp"
#include "report/running_timeline.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/tuning.hpp"

namespace ferry::mpi {
namespace {

// Never freed, since a signal handler may look at it.
struct Monitor {
  std::thread thread;
  sem_t wake{};
  std::atomic<bool> stopping{false}, stopped{false};
  std::optional<report::RunningTimeline> timeline;
  pid_t process = getpid();
};
constinit std::atomic<Monitor*> the_monitor{nullptr};

void ask_to_stop(Monitor& monitor) {
  monitor.stopping = true;
  sem_post(&monitor.wake);
}

void nap(Monitor& monitor) {
  const std::chrono::nanoseconds until =
      std::chrono::system_clock::now().time_since_epoch() + tuning::monitor_period;
  const timespec deadline{until / std::chrono::seconds(1), (until % std::chrono::seconds(1)).count()};
  sem_timedwait(&monitor.wake, &deadline);
}

void look(Monitor& monitor, Profile& profile) {
  profile.calibrate();
  std::vector<Profile::Span> unfinished;
  visit_open_calls([&](ObservedCall& call) {
    warn_if_overdue(call, profile);
    Profile::Span& span = unfinished.emplace_back(call.span);
    span.kind = Profile::Span::Kind::unfinished_call;
    span.end = std::max(span.start, ticks());
  });
  if (monitor.timeline) monitor.timeline->save(profile, unfinished);
}

void run(Monitor& monitor, Profile& profile) {
  pthread_setname_np(pthread_self(), "ferry-monitor");
  for (bool is_last = false; !is_last;) {
    nap(monitor);
    is_last = monitor.stopping;
    try {
      look(monitor, profile);
    } catch (const std::exception& error) {
      say_once("monitor", error.what());
    }
  }
  monitor.stopped = true;
}

// The wait is bounded, since this thread may hold a mutex that the monitor needs. A forked child has no
// monitor. A later handler of the program's may call this one, where it would not have taken the default
// action.
void save_and_terminate(int signal) {
  if (struct sigaction action{};
      sigaction(signal, nullptr, &action) == 0 && action.sa_handler != save_and_terminate)
    return;
  Monitor& monitor = *the_monitor;
  ask_to_stop(monitor);
  const timespec millisecond{0, 1'000'000};
  for (auto left = tuning::time_to_save_timeline.count();
       left > 0 && !monitor.stopped && getpid() == monitor.process; --left)
    nanosleep(&millisecond, nullptr);
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

// A handler of the program's own stays.
void replace_handler(sighandler_t expected, sighandler_t wanted) {
  struct sigaction action {};
  if (sigaction(SIGTERM, nullptr, &action) != 0 || action.sa_handler != expected) return;
  action.sa_handler = wanted;
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

void start_monitor(Profile& profile, int rank, const std::string& timeline_path) try {
  auto monitor = std::make_unique<Monitor>();
  sem_init(&monitor->wake, 0, 0);
  if (!timeline_path.empty()) monitor->timeline.emplace(timeline_path, rank);
  const SignalsBlocked blocked;
  monitor->thread = std::thread(run, std::ref(*monitor), std::ref(profile));
  the_monitor = monitor.release();
  if (!timeline_path.empty()) replace_handler(SIG_DFL, save_and_terminate);
} catch (const std::system_error& error) {
  say(std::string("cannot start the thread for FERRY_WAIT_WARNING and for saving the timeline: ") +
      error.what());
}

void stop_monitor() {
  Monitor* const monitor = the_monitor;
  if (monitor == nullptr || !monitor->thread.joinable()) return;
  ask_to_stop(*monitor);
  monitor->thread.join();
  replace_handler(save_and_terminate, SIG_DFL);
}

void remove_own_timeline() {
  if (Monitor* const monitor = the_monitor; monitor != nullptr && monitor->timeline)
    monitor->timeline->remove();
}

void let_timelines_be_saved() {
  if (const Monitor* const monitor = the_monitor;
      monitor != nullptr && monitor->timeline && !monitor->stopped)
    std::this_thread::sleep_for(tuning::time_to_save_timeline);
}

}  // namespace ferry::mpi
