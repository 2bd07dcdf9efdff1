#include "report/writing.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "report/advice.hpp"
#include "support/numbers.hpp"

namespace ferry::report {
namespace {

std::string json_text(std::string_view text) {
  std::string out = "\"";
  for (const char c : text)
    out +=
        c == '"' || c == '\\' || (c >= 0 && c < ' ') ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
  return out + '"';
}

std::string rounded_size(std::uint64_t bytes) {
  if (bytes < KiB) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / KiB;
  std::string_view prefixes = "KMGTP";
  for (; value >= KiB && prefixes.size() > 1; value /= KiB) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", value, prefixes[0]);
}

std::string rounded_time(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3) : fmt::format("{:.0f} us", seconds * 1e6);
}

// Transfers overlap, so each is a pair of events with a number of its own.
std::string events_of(const Profile& profile, const Profile::Span& span, int rank, std::size_t number) {
  const double start = 1e6 * profile.seconds_at(span.start);
  const double end = 1e6 * profile.seconds_at(span.end);
  if (span.kind == Profile::Span::Kind::call) {
    return fmt::format(
        ",\n"
        R"({{"ph":"X","cat":"call","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
        span.call, rank + 1, (std::int64_t{rank} + 1) * 1000 + span.thread % 1000, start, end - start);
  }
  const bool is_transfer = span.kind == Profile::Span::Kind::transfer;
  const std::string shared = fmt::format(
      R"("cat":"{}","name":"{}","pid":{},"id2":{{"local":"{:#x}"}})", is_transfer ? "transfer" : "wait",
      is_transfer ? name_of(span.entry.route) : span.call, rank + 1, number);
  std::string facts;
  if (is_transfer)
    facts = fmt::format(R"("call":"{}","bytes":{},"host_bytes":{})", span.call, span.entry.bytes,
                        span.entry.host_bytes);
  if (span.entry.why != nullptr) facts += ",\"reason\":" + json_text(span.entry.why);
  return fmt::format(
      ",\n"
      R"({{"ph":"b",{0},"ts":{1:.3f},"args":{{{2}}}}},)"
      "\n"
      R"({{"ph":"e",{0},"ts":{3:.3f}}})",
      shared, start, facts, end);
}

}  // namespace

std::string as_table(const Summary& summary) {
  std::string out = fmt::format("ferry: report on {} rank{}, over {}\n", summary.ranks,
                                summary.ranks == 1 ? "" : "s", rounded_time(summary.seconds));
  if (summary.rows.empty()) return out + "  No MPI call had a GPU buffer.\n";
  const auto add_line = [&](const auto&... cells) {
    out += fmt::format("  {:<26} {:<9} {:>10} {:>11} {:>10} {:>12}\n", cells...);
  };
  add_line("Call", "Route", "Messages", "Bytes", "Time", "Through host");
  for (const auto& [key, row] : summary.rows) {
    add_line(key.first, name_of(key.second), row.all.count, rounded_size(row.all.bytes),
             rounded_time(row.all.seconds), rounded_size(row.all.host_bytes));
    for (const auto& [reason, figures] : row.fallbacks)
      out += fmt::format("    {} of them: {}\n", figures.count, reason);
  }
  out += fmt::format("  Ranks on GPUs: {} concurrent, {} time-sliced\n", summary.concurrent_ranks,
                     summary.time_sliced_ranks);
  out += fmt::format("  Waiting for the default stream: {}\n", rounded_time(summary.default_stream_seconds));
  for (const std::string& sentence : advice_on(summary)) out += "  Advice: " + sentence + "\n";
  return out;
}

std::string as_json(const Summary& summary) {
  std::vector<std::string> calls;
  for (const auto& [key, row] : summary.rows) {
    std::vector<std::string> fallbacks;
    fallbacks.reserve(row.fallbacks.size());
    for (const auto& [reason, figures] : row.fallbacks)
      fallbacks.push_back(
          fmt::format(R"({{"reason": {}, "messages": {}}})", json_text(reason), figures.count));
    calls.push_back(fmt::format(
        "\n    "
        R"({{"call": {}, "route": "{}", "messages": {}, "bytes": {}, "seconds": {}, "host_bytes": {}, "fallbacks": [{}]}})",
        json_text(key.first), name_of(key.second), row.all.count, row.all.bytes, row.all.seconds,
        row.all.host_bytes, fmt::join(fallbacks, ", ")));
  }
  std::vector<std::string> advice = advice_on(summary);
  for (std::string& sentence : advice) sentence = json_text(sentence);
  return fmt::format(R"({{
  "ranks": {},
  "concurrent_ranks": {},
  "time_sliced_ranks": {},
  "seconds": {},
  "default_stream_seconds": {},
  "calls": [{}],
  "advice": [{}]
}}
)",
                     summary.ranks, summary.concurrent_ranks, summary.time_sliced_ranks, summary.seconds,
                     summary.default_stream_seconds, fmt::join(calls, ","), fmt::join(advice, ", "));
}

// Viewers take process 0 for the system, so a rank's number is one higher.
void write_events(const Profile& profile, int rank, const std::function<void(const std::string&)>& write) {
  std::string piece = fmt::format(
      "{}\n"
      R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}}}})",
      rank == 0 ? "" : ",", rank + 1, rank);
  std::size_t number = 0;
  for (const Profile::Span& span : profile.spans()) {
    if (piece.size() >= MiB) write(std::exchange(piece, {}));
    piece += events_of(profile, span, rank, ++number);
  }
  write(piece);
}

}  // namespace ferry::report
