#include <fmt/format.h>

#include <algorithm>

#include "ferry_version.hpp"
#include "report/advice.hpp"
#include "report/writing.hpp"
#include "support/numbers.hpp"
#include "support/text.hpp"

namespace ferry::report {
namespace {

constexpr std::size_t most_gpu_lines = 16;

std::string rounded_size(std::uint64_t bytes) {
  if (bytes < KiB) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / KiB;
  std::string_view prefixes = "KMGTP";
  for (; value >= KiB && prefixes.size() > 1; value /= KiB) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", value, prefixes[0]);
}

// The size class of the median message.
std::string usual_size(const Row& row) {
  std::size_t size_class = 0;
  for (std::uint64_t seen = row.sizes[0]; 2 * seen < row.all.count;) seen += row.sizes.at(++size_class);
  return "<= " + rounded_size(std::uint64_t{1} << size_class);
}

// For sorted ranks, such as "0-3, 8".
std::string ranges_of(const std::vector<int>& ranks) {
  std::vector<std::string> ranges;
  for (auto first = ranks.begin(); first != ranks.end();) {
    auto last = first;
    while (last + 1 != ranks.end() && last[1] == *last + 1) ++last;
    ranges.push_back(first == last ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
    first = last + 1;
  }
  return join(ranges, ", ");
}

std::string table_of_calls(const Summary& summary) {
  std::string out;
  const auto add_line = [&](const auto&... cells) {
    out += fmt::format("  {:<30} {:>9} {:>9} {:>9} {:>6} {:>5} {:>6} {:>5} {:>19} {:>19}\n", cells...);
  };
  add_line("Call", "Calls", "On host", "Mean time", "Stream", "Peer", "Moving", "Host", "Least", "Most");
  const auto mean_of = [](const CallRow& call) { return call.all.total() / static_cast<double>(call.ranks); };
  std::vector<std::pair<std::string, CallRow>> calls(summary.calls.begin(), summary.calls.end());
  std::ranges::stable_sort(calls, std::greater(), [&](const auto& call) { return mean_of(call.second); });
  const double least_shown = mean_of(calls.front().second) / 100;
  const std::size_t minor_calls = std::erase_if(calls, [&](const auto& call) {
    return call.second.all.host_calls == call.second.all.calls && mean_of(call.second) < least_shown;
  });
  for (const auto& [name, call] : calls) {
    const Times& all = call.all;
    const auto share = [&](double part) {
      return part > 0 ? fmt::format("{:.0f}%", 100 * part / all.total()) : "-";
    };
    const auto extreme = [](RankTime of) {
      return fmt::format("{} (rank {})", rounded_time(of.seconds), of.rank);
    };
    add_line(name, all.calls, all.host_calls, rounded_time(mean_of(call)), share(all.stream), share(all.peer),
             share(all.moving), share(all.host), extreme(call.least), extreme(call.most));
  }
  if (minor_calls > 0)
    out += fmt::format("  and {} brief host call{}, which --report=FILE lists\n", minor_calls,
                       minor_calls == 1 ? "" : "s");
  return out;
}

std::string table_of_routes(const Summary& summary) {
  std::string out;
  const auto add_line = [&](const auto&... cells) {
    out += fmt::format("  {:<30} {:<9} {:>9} {:>11} {:>13} {:>12} {:>12}\n", cells...);
  };
  add_line("Call", "Route", "Messages", "Bytes", "Median size", "Summed time", "Through host");
  for (const auto& [key, row] : summary.rows) {
    add_line(key.first, name_of(key.second), row.all.count, rounded_size(row.all.bytes), usual_size(row),
             rounded_time(row.all.seconds), rounded_size(row.all.host_bytes));
    for (const auto& [reason, figures] : row.fallbacks)
      out += fmt::format("    {} of them: {}\n", figures.count, reason);
  }
  return out;
}

std::string map_of_gpus(const Summary& summary) {
  std::map<std::string, std::vector<int>> ranks_at;
  for (const auto& [rank, own] : summary.by_rank) {
    for (const std::string& gpu : own.gpus) ranks_at[fmt::format("{} on {}", gpu, own.host)].push_back(rank);
    if (own.gpus.empty()) ranks_at["no GPU"].push_back(rank);
  }
  std::vector<std::pair<std::string, std::vector<int>>> places(ranks_at.begin(), ranks_at.end());
  std::ranges::stable_sort(places, {}, [](const auto& place) { return place.second.front(); });
  std::string out = fmt::format("  Ranks on GPUs: {} concurrent, {} time-sliced\n", summary.concurrent_ranks,
                                summary.time_sliced_ranks);
  for (const auto& [place, ranks] : std::span(places).first(std::min(places.size(), most_gpu_lines)))
    out += fmt::format("    rank{} {}: {}\n", ranks.size() == 1 ? "" : "s", ranges_of(ranks), place);
  if (places.size() > most_gpu_lines)
    out += fmt::format("    and {} more, which --report=FILE lists\n", places.size() - most_gpu_lines);
  return out;
}

}  // namespace

std::string rounded_time(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3) : fmt::format("{:.0f} us", seconds * 1e6);
}

std::string as_table(const Summary& summary) {
  const std::size_t ranks = summary.by_rank.size();
  std::string out = fmt::format("ferry: report on {} rank{}, over {} (version {})\n", ranks,
                                ranks == 1 ? "" : "s", rounded_time(summary.seconds), FERRY_VERSION);
  if (!summary.calls.empty()) out += table_of_calls(summary) + "\n";
  if (summary.rows.empty()) {
    out +=
        "  No MPI call had a GPU buffer. Many programs copy to the host unless they are told that MPI is "
        "GPU-aware:\n"
        "  see docs/applications.md in Ferry's manual.\n";
  } else {
    out += table_of_routes(summary) + "\n" + map_of_gpus(summary);
    out +=
        fmt::format("  Waiting for the default stream: {}\n", rounded_time(summary.default_stream_seconds));
  }
  for (const std::string& sentence : advice_on(summary)) out += "  Advice: " + sentence + "\n";
  return out;
}

}  // namespace ferry::report
