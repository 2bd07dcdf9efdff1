#include "support/profile.hpp"

#include <algorithm>
#include <bit>

namespace ferry {

// A program has a handful of kinds, so a list is quicker than a map.
void Profile::add_transfer(const char* call, Ticks start, const Entry& entry) {
  const Ticks end = std::max(start, ticks());
  auto total = std::ranges::find_if(totals_, [&](const Total& each) {
    return each.call == call && each.sum.route == entry.route && each.sum.why == entry.why;
  });
  if (total == totals_.end()) total = totals_.insert(total, {call, {entry.route, 0, 0, entry.why}, 0, 0});
  ++total->count;
  ++total->sizes.at(std::bit_width(std::max<std::uint64_t>(entry.bytes, 1) - 1));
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

void Profile::add_call(Span call, bool uses_gpu, bool counts) {
  call.end = std::max(call.start, ticks());
  if (keeps_timeline_) add_span(call);
  if (!counts) return;
  const Ticks stream_passed = std::clamp(last_waits.stream.load(), call.start, call.end);
  const Ticks peer_came = std::clamp(last_waits.peer.load(), stream_passed, call.end);
  const std::lock_guard lock(spans_mutex_);
  if (closed_) return;
  calls_[call.call].add(uses_gpu ? CallTimes<Ticks>{1, 0, stream_passed - call.start,
                                                    peer_came - stream_passed, call.end - peer_came, 0}
                                 : CallTimes<Ticks>{1, 1, 0, 0, 0, call.end - call.start});
}

std::vector<Profile::Span> Profile::spans_from(std::size_t first) {
  const std::lock_guard lock(spans_mutex_);
  return {spans_.begin() + static_cast<std::ptrdiff_t>(first), spans_.end()};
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
  return calibrate();
}

double Profile::calibrate() {
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - opened_).count();
  seconds_per_tick_ = seconds / static_cast<double>(std::max<Ticks>(1, ticks() - first_tick_));
  return seconds;
}

}  // namespace ferry
