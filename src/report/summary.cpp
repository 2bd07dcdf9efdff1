#include "report/summary.hpp"

#include <algorithm>

#include "support/text.hpp"
#include "support/wire.hpp"

namespace ferry::report {
namespace {

bool is_fallback(Route route) {
  return route == Route::shared || route == Route::staged || route == Route::pairwise ||
         route == Route::served;
}

void put_text(Writer& out, const std::string& text) {
  out.put(text.size());
  out.put_all<char>(text);
}

std::string get_text(Reader& in) {
  const std::vector<char> text = in.get_all<char>(in.get<std::size_t>());
  return {text.begin(), text.end()};
}

void add_sizes(SizeCounts& sizes, const SizeCounts& more) {
  std::ranges::transform(sizes, more, sizes.begin(), std::plus());
}

}  // namespace

void CallRow::add(const CallRow& more) {
  if (ranks == 0 || more.least.seconds < least.seconds) least = more.least;
  if (ranks == 0 || more.most.seconds > most.seconds) most = more.most;
  ranks += more.ranks;
  all.add(more.all);
}

void Figures::add(const Figures& more) {
  count += more.count;
  bytes += more.bytes;
  host_bytes += more.host_bytes;
  seconds += more.seconds;
}

Summary::Summary(const Profile& profile, double age, int rank)
    : seconds(age), default_stream_seconds(profile.seconds_in(profile.default_stream_time())) {
  for (const Profile::Total& total : profile.totals()) {
    const Figures figures{total.count, total.sum.bytes, total.sum.host_bytes, profile.seconds_in(total.time)};
    Row& row = rows[{total.call, total.sum.route}];
    row.all.add(figures);
    add_sizes(row.sizes, total.sizes);
    if (total.sum.why != nullptr && is_fallback(total.sum.route)) row.fallbacks[total.sum.why].add(figures);
  }
  Times& own = by_rank[rank].times;
  for (const auto& [name, in_ticks] : profile.calls()) {
    const Times times{in_ticks.calls,
                      in_ticks.host_calls,
                      profile.seconds_in(in_ticks.stream),
                      profile.seconds_in(in_ticks.peer),
                      profile.seconds_in(in_ticks.moving),
                      profile.seconds_in(in_ticks.host)};
    calls[name] = {times, 1, {rank, times.total()}, {rank, times.total()}};
    own.add(times);
  }
}

std::vector<std::byte> Summary::serialize() const {
  std::vector<std::byte> bytes;
  Writer out(bytes);
  out.put(concurrent_ranks);
  out.put(time_sliced_ranks);
  out.put(seconds);
  out.put(default_stream_seconds);
  out.put(by_rank.size());
  for (const auto& [rank, own] : by_rank) {
    out.put(rank);
    put_text(out, own.host);
    put_text(out, join(own.gpus, " "));
    out.put(own.times);
  }
  out.put(calls.size());
  for (const auto& [name, call] : calls) {
    put_text(out, name);
    out.put(call);
  }
  for (const auto& [key, row] : rows) {
    put_text(out, key.first);
    out.put(key.second);
    out.put(row.all);
    out.put(row.sizes);
    out.put(row.fallbacks.size());
    for (const auto& [reason, figures] : row.fallbacks) {
      put_text(out, reason);
      out.put(figures);
    }
  }
  return bytes;
}

void Summary::add(std::span<const std::byte> serialized) {
  Reader in(serialized);
  for (std::uint64_t* count : {&concurrent_ranks, &time_sliced_ranks}) *count += in.get<std::uint64_t>();
  seconds = std::max(seconds, in.get<double>());
  default_stream_seconds += in.get<double>();
  for (auto left = in.get<std::size_t>(); left > 0; --left) {
    RankRow& own = by_rank[in.get<int>()];
    own = {get_text(in), split(get_text(in), ' '), in.get<Times>()};
  }
  for (auto left = in.get<std::size_t>(); left > 0; --left) {
    CallRow& call = calls[get_text(in)];
    call.add(in.get<CallRow>());
  }
  while (in.left() > 0) {
    const std::string call = get_text(in);
    const auto route = in.get<Route>();
    if (static_cast<std::size_t>(route) >= route_names.size())
      throw Error(Fault::peer, "a peer named an unknown route");
    Row& row = rows[{call, route}];
    row.all.add(in.get<Figures>());
    add_sizes(row.sizes, in.get<SizeCounts>());
    for (auto left = in.get<std::size_t>(); left > 0; --left) {
      Figures& figures = row.fallbacks[get_text(in)];
      figures.add(in.get<Figures>());
    }
  }
}

}  // namespace ferry::report
