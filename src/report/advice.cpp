#include "report/advice.hpp"

#include <algorithm>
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

}  // namespace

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
  if (summary.default_stream_seconds > summary.seconds * static_cast<double>(summary.ranks) / 10)
    at_stake
        ["Calls wait for the default stream. If the program synchronises its buffers itself, set "
         "FERRY_STREAM=none."] = in_all;
  std::vector<std::string> advice;
  for (const auto& [sentence, seconds] : at_stake) {
    if (seconds >= in_all / 10) advice.push_back(sentence);
  }
  return advice;
}

}  // namespace ferry::report
