#include "report/advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "report/writing.hpp"
#include "support/numbers.hpp"

namespace ferry::report {
namespace {

struct Remedy {
  std::string_view in_reason;
  std::size_t least_mean_bytes;  // below this, the fallback is the quicker way
  const char* advice;
};

constexpr std::array remedies{
    Remedy{"FERRY_ROUTES", 0, "Unset FERRY_ROUTES, which forbids a faster route."},
    Remedy{"helper thread", 0, "Leave FERRY_HELPER_THREAD on, on every rank, if the host MPI allows."},
    Remedy{"did not wait", 256 * KiB, "Keep a non-blocking collective's buffers on the GPU on every rank."},
    Remedy{"below FERRY_IPC_THRESHOLD_SAME_GPU", 0,
           "Give each rank a GPU of its own with `ferry run --bind-gpu`, or start MPS."},
    Remedy{"below FERRY_IPC_THRESHOLD", 64 * KiB, "Lower FERRY_IPC_THRESHOLD."},
    Remedy{"below FERRY_COLLECTIVE_THRESHOLD", 256 * KiB, "Lower FERRY_COLLECTIVE_THRESHOLD."},
    Remedy{"device pool is full", 0, "Raise FERRY_DEVICE_POOL."},
    Remedy{"refused", 0, "The driver refuses IPC: run `ferry doctor` under the same launcher."},
    Remedy{"pool cannot be mapped", 0,
           "The ranks cannot share memory: run `ferry doctor` under the same launcher."},
    Remedy{"IPC handle", 64 * KiB, "Use plain device allocations, which a peer can map."},
    Remedy{"cannot be mapped", 64 * KiB, "Use plain device allocations, which a peer can map."},
    Remedy{"pageable", 256 * KiB, "Pin the host buffers that exchange data with a GPU."},
    Remedy{"ordinary data", 256 * KiB, "Pin the host buffers that exchange data with a GPU."},
    Remedy{"buffered send", 64 * KiB, "Use MPI_Isend in place of MPI_Bsend."},
};

double waiting_of(const Times& times) { return times.peer + times.host; }

// How much more of something the other ranks have than that one, on average.
template <class Part>
double lead_of_others(const Summary& summary, int rank, const Part& part) {
  double lead = 0;
  for (const auto& [other, row] : summary.by_rank)
    lead += part(row.times) - part(summary.by_rank.at(rank).times);
  return lead / static_cast<double>(summary.by_rank.size() - 1);
}

std::string blame(const Summary& summary, RankTime late) {
  const auto rank = narrow<int>(late.rank);
  const double stream = -lead_of_others(summary, rank, std::mem_fn(&Times::stream));
  const double moving = -lead_of_others(summary, rank, std::mem_fn(&Times::moving));
  const char* const cause =
      stream > late.seconds / 2   ? "waiting for its own GPU work. Give it less, or a GPU of its own"
      : moving > late.seconds / 2 ? "moving data. Spread the messages more evenly"
                                  : "outside MPI. Look at its work, its input and output, and its cores";
  return fmt::format("Rank {} is late: the others each wait {} longer than it does. It spends that time {}.",
                     rank, rounded_time(late.seconds), cause);
}

}  // namespace

std::optional<RankTime> late_rank_of(const Summary& summary) {
  if (summary.by_rank.size() < 2) return std::nullopt;
  const int rank = std::ranges::min_element(summary.by_rank, {}, [](const auto& each) {
                     return waiting_of(each.second.times);
                   })->first;
  const double lead = lead_of_others(summary, rank, waiting_of);
  return lead > summary.seconds / 10 ? std::optional(RankTime{rank, lead}) : std::nullopt;
}

std::vector<std::string> advice_on(const Summary& summary) {
  std::map<std::string, double> at_stake;
  double in_all = 0;
  for (const auto& [key, row] : summary.rows) {
    in_all += row.all.seconds;
    if (key.second == Route::eager && row.all.bytes >= 64 * KiB * row.all.count)
      at_stake["Lower FERRY_EAGER_LIMIT."] += row.all.seconds;
    for (const auto& [reason, figures] : row.fallbacks) {
      const std::string& text = reason;
      const auto* const remedy = std::ranges::find_if(
          remedies, [&](const Remedy& each) { return text.find(each.in_reason) != std::string::npos; });
      if (remedy != remedies.end() && figures.bytes >= remedy->least_mean_bytes * figures.count)
        at_stake[remedy->advice] += figures.seconds;
    }
  }
  double in_gpu_calls = 0;
  for (const auto& [rank, row] : summary.by_rank) in_gpu_calls += row.times.total() - row.times.host;
  if (summary.default_stream_seconds > in_gpu_calls / 10)
    at_stake
        ["Calls wait for the default stream, and so for every blocking stream. If the program synchronises "
         "its buffers itself, "
         "as those written for other GPU-aware MPIs do, set FERRY_STREAM=none."] = in_all;
  std::vector<std::string> advice;
  if (const auto late = late_rank_of(summary)) advice.push_back(blame(summary, *late));
  for (const auto& [sentence, seconds] : at_stake) {
    if (seconds >= in_all / 10) advice.push_back(sentence);
  }
  return advice;
}

}  // namespace ferry::report
