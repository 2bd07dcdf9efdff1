// What Ferry notes down for a report or a timeline. While neither is asked for, each note costs a branch.
#pragma once
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "support/counters.hpp"
#include "support/immovable.hpp"
#include "support/open_call.hpp"

namespace ferry {

// Every text here is a literal.
struct Entry {
  Route route = Route::self;
  std::uint64_t bytes = 0;
  std::uint64_t host_bytes = 0;  // that this rank copied between a GPU and host memory
  const char* why = nullptr;     // it did not take a faster route
};

// How many messages there were of each size: at index n those of more than 2^(n-1) bytes, up to 2^n.
using SizeCounts = std::array<std::uint64_t, 64>;

// Time inside MPI calls, in any unit. That of a call without a GPU buffer is the host MPI's, and is not
// split.
template <class Time>
struct CallTimes {
  std::uint64_t calls = 0, host_calls = 0;
  Time stream{}, peer{}, moving{}, host{};

  Time total() const { return stream + peer + moving + host; }
  void add(const CallTimes& more) {
    calls += more.calls;
    host_calls += more.host_calls;
    stream += more.stream;
    peer += more.peer;
    moving += more.moving;
    host += more.host;
  }
};

class Profile {
 public:
  struct Total {
    const char* call;
    Entry sum;
    std::uint64_t count;
    Ticks time;
    SizeCounts sizes{};
  };
  struct Span {
    enum class Kind : std::uint8_t { call, unfinished_call, transfer, default_stream } kind;
    const char* call;
    Ticks start, end;
    int thread = 0;
    Entry entry{};
  };
  static constexpr std::size_t most_spans = 1000000;

  explicit Profile(bool keeps_timeline) : keeps_timeline_(keeps_timeline) {}
  bool keeps_timeline() const { return keeps_timeline_; }

  // These two need the lock.
  void add_transfer(const char* call, Ticks start, const Entry& entry);
  void add_default_stream_wait(Ticks start, Ticks end);
  // Takes a call that has just ended, and for the totals, if it `counts`, splits it by `last_waits`.
  void add_call(Span call, bool uses_gpu, bool counts);
  // Those from that index on.
  std::vector<Span> spans_from(std::size_t first);

  // Once nothing is added any more.
  const std::vector<Total>& totals() const { return totals_; }
  const std::map<const char*, CallTimes<Ticks>>& calls() const { return calls_; }
  Ticks default_stream_time() const { return default_stream_time_; }
  const std::deque<Span>& spans() const { return spans_; }
  std::uint64_t spans_dropped() const { return spans_dropped_; }
  // Since the profile was made.
  double seconds_at(Ticks time) const {
    return static_cast<double>(static_cast<std::int64_t>(time - first_tick_)) * seconds_per_tick_;
  }
  double seconds_in(Ticks time) const { return static_cast<double>(time) * seconds_per_tick_; }
  // Both set the clock for those two, and return the profile's age in seconds.
  double calibrate();
  double close();

 private:
  void add_span(const Span& span);

  bool keeps_timeline_;
  std::chrono::steady_clock::time_point opened_ = std::chrono::steady_clock::now();
  Ticks first_tick_ = ticks();
  double seconds_per_tick_ = 0;
  std::vector<Total> totals_;
  Ticks default_stream_time_ = 0;
  std::mutex spans_mutex_;
  bool closed_ = false;
  std::map<const char*, CallTimes<Ticks>> calls_;
  std::deque<Span> spans_;
  std::uint64_t spans_dropped_ = 0;
};

// Null while nothing is noted.
inline constinit std::atomic<Profile*> active_profile{nullptr};
// The MPI call that this thread made last, while a profile is open.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const char* latest_call = nullptr;

// One message or other operation with GPU memory, from the user's call to its completion.
class Record {
 public:
  // Inside the user's call.
  Record() : call_(active_profile.load(std::memory_order_relaxed) != nullptr ? latest_call : nullptr) {}
  static Record started() {
    Record record;
    record.start();
    return record;
  }

  void start() {
    if (call_ == nullptr || start_ != 0) return;
    start_ = ticks();
    if (open_call != nullptr) open_call->uses_gpu = true;
  }
  bool is_running() const { return start_ != 0; }
  // Under the lock. It does nothing unless the record was started, and only once.
  void finish(const Entry& entry) {
    if (start_ == 0) return;
    if (open_call != nullptr) open_call->uses_gpu = true;
    if (Profile* const profile = active_profile) profile->add_transfer(call_, start_, entry);
    call_ = nullptr;
    start_ = 0;
  }

 private:
  const char* call_;
  Ticks start_ = 0;
};

// Adds the bytes of the copies between a GPU and host memory that start in its scope, and in no inner
// meter's, to a total.
class HostMeter : Immovable {
 public:
  explicit HostMeter(std::uint64_t& total) : total_(total), outer_(std::exchange(counted, 0)) {}
  ~HostMeter() { total_ += std::exchange(counted, outer_); }

  static void count(std::size_t bytes) { counted += bytes; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local std::uint64_t counted = 0;
  std::uint64_t& total_;
  std::uint64_t outer_;
};

}  // namespace ferry
