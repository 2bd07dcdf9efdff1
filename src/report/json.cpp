#include <fmt/ranges.h>

#include "ferry_version.hpp"
#include "report/advice.hpp"
#include "report/json_text.hpp"
#include "report/writing.hpp"

namespace ferry::report {
namespace {

// One item to a line.
template <class Items, class Show>
std::string list_of(const Items& items, const Show& show) {
  std::string out;
  for (const auto& [key, item] : items) out += (out.empty() ? "\n    " : ",\n    ") + show(key, item);
  return "[" + out + "]";
}

std::string texts_of(std::vector<std::string> texts) {
  for (std::string& text : texts) text = json_text(text);
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string fields_of(const Times& times) {
  return fmt::format(
      R"("calls": {}, "host_calls": {}, "seconds": {}, "stream_seconds": {}, "peer_seconds": {}, "moving_seconds": {}, "host_seconds": {})",
      times.calls, times.host_calls, times.total(), times.stream, times.peer, times.moving, times.host);
}

std::string route_object(const std::pair<std::string, Route>& key, const Row& row) {
  std::vector<std::string> fallbacks;
  fallbacks.reserve(row.fallbacks.size());
  for (const auto& [reason, figures] : row.fallbacks)
    fallbacks.push_back(fmt::format(R"({{"reason": {}, "messages": {}}})", json_text(reason), figures.count));
  std::vector<std::string> sizes;
  for (std::size_t size_class = 0; size_class < row.sizes.size(); ++size_class) {
    if (row.sizes[size_class] > 0)
      sizes.push_back(fmt::format(R"({{"up_to_bytes": {}, "messages": {}}})", std::uint64_t{1} << size_class,
                                  row.sizes[size_class]));
  }
  return fmt::format(
      R"({{"call": {}, "route": "{}", "messages": {}, "bytes": {}, "seconds": {}, "host_bytes": {}, "fallbacks": [{}], "sizes": [{}]}})",
      json_text(key.first), name_of(key.second), row.all.count, row.all.bytes, row.all.seconds,
      row.all.host_bytes, fmt::join(fallbacks, ", "), fmt::join(sizes, ", "));
}

std::string call_object(const std::string& name, const CallRow& call) {
  return fmt::format(
      R"({{"call": {}, "ranks": {}, {}, "least": {{"rank": {}, "seconds": {}}}, "most": {{"rank": {}, "seconds": {}}}}})",
      json_text(name), call.ranks, fields_of(call.all), call.least.rank, call.least.seconds, call.most.rank,
      call.most.seconds);
}

std::string rank_object(int rank, const RankRow& own) {
  return fmt::format(R"({{"rank": {}, "host": {}, "gpus": {}, {}}})", rank, json_text(own.host),
                     texts_of(own.gpus), fields_of(own.times));
}

}  // namespace

std::string as_json(const Summary& summary) {
  const std::optional<RankTime> late = late_rank_of(summary);
  return fmt::format(R"({{
  "version": "{}",
  "ranks": {},
  "concurrent_ranks": {},
  "time_sliced_ranks": {},
  "seconds": {},
  "default_stream_seconds": {},
  "calls": {},
  "by_call": {},
  "by_rank": {},
  "late_rank": {},
  "advice": {}
}}
)",
                     FERRY_VERSION, summary.by_rank.size(), summary.concurrent_ranks,
                     summary.time_sliced_ranks, summary.seconds, summary.default_stream_seconds,
                     list_of(summary.rows, route_object), list_of(summary.calls, call_object),
                     list_of(summary.by_rank, rank_object), late ? std::to_string(late->rank) : "null",
                     texts_of(advice_on(summary)));
}

}  // namespace ferry::report
