#include "report/summary.hpp"

#include <algorithm>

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

}  // namespace

void Figures::add(const Figures& more) {
  count += more.count;
  bytes += more.bytes;
  host_bytes += more.host_bytes;
  seconds += more.seconds;
}

Summary::Summary(const Profile& profile, double age)
    : seconds(age), default_stream_seconds(profile.seconds_in(profile.default_stream_time())) {
  for (const Profile::Total& total : profile.totals()) {
    const Figures figures{total.count, total.sum.bytes, total.sum.host_bytes, profile.seconds_in(total.time)};
    Row& row = rows[{total.call, total.sum.route}];
    row.all.add(figures);
    if (total.sum.why != nullptr && is_fallback(total.sum.route)) row.fallbacks[total.sum.why].add(figures);
  }
}

std::vector<std::byte> Summary::serialize() const {
  std::vector<std::byte> bytes;
  Writer out(bytes);
  out.put(ranks);
  out.put(concurrent_ranks);
  out.put(time_sliced_ranks);
  out.put(seconds);
  out.put(default_stream_seconds);
  for (const auto& [key, row] : rows) {
    put_text(out, key.first);
    out.put(key.second);
    out.put(row.all);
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
  for (std::uint64_t* count : {&ranks, &concurrent_ranks, &time_sliced_ranks})
    *count += in.get<std::uint64_t>();
  seconds = std::max(seconds, in.get<double>());
  default_stream_seconds += in.get<double>();
  while (in.left() > 0) {
    const std::string call = get_text(in);
    const auto route = in.get<Route>();
    if (static_cast<std::size_t>(route) >= route_names.size())
      throw Error(Fault::peer, "a peer named an unknown route");
    Row& row = rows[{call, route}];
    row.all.add(in.get<Figures>());
    for (auto left = in.get<std::size_t>(); left > 0; --left) {
      Figures& figures = row.fallbacks[get_text(in)];
      figures.add(in.get<Figures>());
    }
  }
}

}  // namespace ferry::report
