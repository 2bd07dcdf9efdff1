#include "support/profile.hpp"

#include <algorithm>

namespace ferry {

// A program has a handful of kinds, so a list is quicker than a map.
void Profile::add_transfer(const char* call, Ticks start, const Entry& entry) {
  const Ticks end = std::max(start, ticks());
  auto total = std::ranges::find_if(totals_, [&](const Total& each) {
    return each.call == call && each.sum.route == entry.route && each.sum.why == entry.why;
  });
  if (total == totals_.end()) total = totals_.insert(total, {call, {entry.route, 0, 0, entry.why}, 0, 0});
  ++total->count;
  total->time += end - start;
  total->sum.bytes += entry.bytes;
  total->sum.host_bytes += entry.host_bytes;
  if (keeps_timeline_) add_span({Span::Kind::transfer, call, start, end, 0, entry});
}

void Profile::add_default_stream_wait(Ticks start, Ticks end) {
  if (end <= start) return;
  default_stream_time_ += end - start;
  if (keeps_timeline_) add_span({Span::Kind::default_stream, "default stream", start, end});
}

void Profile::add_call(const char* call, Ticks start) {
  static std::atomic<int> threads{0};
  thread_local const int thread = threads++;
  add_span({Span::Kind::call, call, start, std::max(start, ticks()), thread});
}

void Profile::add_span(const Span& span) {
  const std::lock_guard lock(spans_mutex_);
  if (closed_) return;
  if (spans_.size() < most_spans) {
    spans_.push_back(span);
  } else {
    ++spans_dropped_;
  }
}

double Profile::close() {
  const std::lock_guard lock(spans_mutex_);
  closed_ = true;
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - opened_).count();
  seconds_per_tick_ = seconds / static_cast<double>(std::max<Ticks>(1, ticks() - first_tick_));
  return seconds;
}

}  // namespace ferry
