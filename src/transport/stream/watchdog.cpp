#include "transport/stream/watchdog.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <condition_variable>
#include <set>

#include "runtime/late_failures.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::transport {
namespace {

using WatchClock = std::chrono::steady_clock;
using gpu::Waiting;

struct WatchedEnd {
  bool is_over() const { return gone ? gone->load() : end->own().has_ended(end->segments()); }

  SlotEndPtr end;
  std::shared_ptr<std::atomic<bool>> gone;
  std::optional<WatchClock::time_point> blocked_since{};
  bool warned = false;
};

// Without a graph the host can see whether the data has come. In one, the stream says when it waits.
bool is_blocked(WatchedEnd& watched) {
  const SlotEnd& end = *watched.end;
  if (end.flags == 0) return false;
  if (!end.shape.repeats) return !end.writes() && !end.writer().has_ended(end.segments());
  Waiting waiting = Waiting::begun;
  if (end.own().waiting().compare_exchange_strong(waiting, Waiting::watched)) watched.blocked_since.reset();
  return waiting != Waiting::no && (end.shape.flags_on_gpu || !end.may_go_on());
}

class Watchdog {
 public:
  void add(std::vector<SlotEndPtr>& ends, const std::shared_ptr<std::atomic<bool>>& gone) {
    const std::lock_guard lock(mutex);
    for (SlotEndPtr& end : ends) (gone ? lasting : passing).push_back({std::move(end), gone});
    while (!passing.empty() && passing.front().is_over()) passing.pop_front();
    last_work_ = true;
    if (!std::exchange(started_, true)) start();
    if (std::exchange(asleep_, false)) wake_.notify_one();
  }

  void erase_ended() {
    for (auto* list : {&passing, &lasting})
      std::erase_if(*list, [](const WatchedEnd& each) { return each.is_over(); });
  }

  template <class Visit>
  void visit_all(const Visit& visit) {
    for (auto* list : {&passing, &lasting}) std::ranges::for_each(*list, visit);
  }

  std::mutex mutex;
  std::deque<WatchedEnd> passing, lasting;
  const Node* node = nullptr;

 private:
  void start();

  [[noreturn]] void run() {
    pthread_setname_np(pthread_self(), "ferry-watchdog");
    std::unique_lock lock(mutex);
    for (;;) {
      erase_ended();
      bool frees_stream = false;
      visit_all([&](WatchedEnd& each) { frees_stream = look_at(each) || frees_stream; });
      const bool is_busy = std::exchange(last_work_, false) || !passing.empty();
      asleep_ = !is_busy && lasting.empty();
      if (asleep_) {
        wake_.wait(lock);
      } else {
        wake_.wait_for(lock, frees_stream ? tuning::watchdog_busy_period
                             : is_busy    ? tuning::watchdog_period
                                          : tuning::watchdog_graph_period);
      }
    }
  }

  // The failure is noted first, so that the program's next call finds it. Returns whether it has moved a
  // flag.
  bool look_at(WatchedEnd& watched) {
    const SlotEnd& end = *watched.end;
    if (end.own().stopped() == Stop::no) {
      const std::string cause = cause_to_stop(watched);
      if (cause.empty()) return false;
      report_late_failure(end.communicator, std::make_exception_ptr(Error(Fault::peer, cause)));
      end.own().stop(Stop::failed);
    }
    const bool waits = end.shape.repeats ? end.own().waiting() != Waiting::no : !end.writes();
    if (!waits || end.flags == 0 || end.shape.flags_on_gpu || end.may_go_on()) return false;
    end.set_flags(!end.writes());
    return true;
  }

  std::string cause_to_stop(WatchedEnd& watched) const {
    const SlotEnd& end = *watched.end;
    if (end.flags == 0 || (end.writes() && !end.shape.repeats)) return {};
    const auto of_peer = [&](const char* what) {
      return end.peers.size() == 1 ? fmt::format("rank {} {}", end.peers.front(), what)
                                   : fmt::format("a receiver {}", what);
    };
    if (end.any_counterpart([](PartyView party) { return party.stopped() == Stop::failed; }))
      return of_peer("has failed");
    constexpr const char* late = "has not done its part within FERRY_WAIT_LIMIT";
    if (end.own().waiting() == Waiting::given_up) return of_peer(late);
    if (!is_blocked(watched)) {
      watched.blocked_since.reset();
      return {};
    }
    const WatchClock::time_point now = WatchClock::now();
    const auto waited = now - *(watched.blocked_since = watched.blocked_since.value_or(now));
    if (settings().wait_warning.count() > 0 && waited > settings().wait_warning &&
        !std::exchange(watched.warned, true))
      say(fmt::format("a stream has waited {} for an enqueued message of {} B: {}; route stream",
                      duration_text(settings().wait_warning), end.shape.bytes,
                      of_peer("has not done its part")));
    if (waited >= tuning::watchdog_graph_period &&
        std::ranges::any_of(end.peers, [&](int rank) { return has_died(rank); }))
      return of_peer("has ended its process");
    if (waited > tuning::orphaned_wait_patience &&
        end.any_counterpart([](PartyView party) { return party.released() || party.stopped() != Stop::no; }))
      return of_peer("no longer has its end of a message in a graph");
    return settings().wait_limit.count() > 0 && waited > settings().wait_limit ? of_peer(late)
                                                                               : std::string();
  }

  bool has_died(int rank) const {
    return node != nullptr && node->index_of(rank) < node->ranks().size() &&
           node->has_died(node->index_of(rank));
  }

  std::condition_variable wake_;
  bool started_ = false, asleep_ = false, last_work_ = false;
};

auto* const watchdog = new Watchdog;

// The vendor's runtime may wait for the streams as the process exits. Its handler is older, and so runs
// later.
void Watchdog::start() {
  const SignalsBlocked blocked;
  std::thread([this] { run(); }).detach();
  static_cast<void>(std::atexit([] {
    const std::lock_guard lock(watchdog->mutex);
    watchdog->visit_all([](WatchedEnd& each) {
      if (each.end->own().stopped() == Stop::no && !each.is_over()) each.end->own().stop(Stop::withdrawn);
    });
  }));
}

}  // namespace

void watch_slots(std::vector<SlotEndPtr>& ends, const std::shared_ptr<std::atomic<bool>>& gone) {
  watchdog->add(ends, gone);
}

void abandon_slots(std::vector<SlotEndPtr>& ends, const std::exception_ptr& failure) {
  for (const SlotEndPtr& end : ends) {
    report_late_failure(end->communicator, failure);
    end->own().stop(Stop::failed);
  }
  watchdog->add(ends, std::make_shared<std::atomic<bool>>(false));
}

bool release_ended_slots() {
  const std::lock_guard lock(watchdog->mutex);
  watchdog->erase_ended();
  return !watchdog->passing.empty();
}

void check_gpus_of_slots() {
  std::set<gpu::Context*> contexts;
  std::unique_lock lock(watchdog->mutex);
  watchdog->visit_all([&](const WatchedEnd& each) { contexts.insert(each.end->context); });
  lock.unlock();
  std::erase_if(contexts, [](gpu::Context* context) { return !context->has_failed(); });
  lock.lock();
  watchdog->visit_all([&](WatchedEnd& each) {
    if (!contexts.contains(each.end->context) || each.is_over()) return;
    if (!each.gone)
      report_late_failure(each.end->communicator,
                          std::make_exception_ptr(Error(
                              Fault::device, "the GPU failed, or was reset, with a message on its stream")));
    each.end->own().stop(each.gone ? Stop::withdrawn : Stop::failed);
    each.gone = std::make_shared<std::atomic<bool>>(true);
  });
}

void set_watched_node(const Node* node) {
  const std::lock_guard lock(watchdog->mutex);
  watchdog->node = node;
}

}  // namespace ferry::transport
