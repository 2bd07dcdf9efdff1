#include "timer.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/agreement.hpp"
#include "core/routes.hpp"
#include "support/text.hpp"

namespace ferry::tune {
namespace {

// A route's first calls map memory, and learn whether ranks take turns.
constexpr int rounds = 3, settling_calls = 4, most_calls = 2000;

}  // namespace

std::vector<std::string> entries_of(const Values& values) {
  std::vector<std::string> entries;
  entries.reserve(values.size());
  for (const auto& [name, value] : values) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

bench::Mpi& Timer::switch_to(const Alternative& alternative) {
  if (!alternative) return bare_;
  static const auto retune =
      reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_DEFAULT, "ferry_private_retune"));
  plain_.barrier();
  if (retune == nullptr || retune(join(entries_of(*alternative), "\n").c_str()) != 0)
    throw std::runtime_error("the settings of Ferry's library cannot be changed");
  return plain_;
}

// For one call, on the slowest rank.
double Timer::seconds_for(bench::Mpi& mpi, const Traffic& traffic, int calls) {
  plain_.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) exerciser_.run(mpi, traffic);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return combined(plain_, taken.count() / calls, bench::Combine::max);
}

std::vector<Timing> Timer::compare(const Traffic& traffic, const std::vector<Alternative>& alternatives) {
  std::vector<Timing> timings(alternatives.size());
  std::vector<std::array<double, rounds>> seconds(alternatives.size());
  std::vector<bool> wrong(alternatives.size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < alternatives.size(); ++i) {
      bench::Mpi& mpi = switch_to(alternatives[i]);
      const double guess = round == 0 ? seconds_for(mpi, traffic, 1) : seconds[i].at(round - 1);
      const double share = slice_.count() / rounds;
      const double each =
          guess < share || round == 0 ? seconds_for(mpi, traffic, guess < share ? settling_calls : 1) : guess;
      seconds[i].at(round) =
          seconds_for(mpi, traffic, static_cast<int>(std::clamp<double>(share / each, 1, most_calls)));
      if (round + 1 < rounds) continue;
      const bench::RouteWatch watch(traffic.family());
      wrong[i] = combined(plain_, exerciser_.check(mpi, traffic) ? 0 : 1, bench::Combine::max) > 0;
      timings[i].routes = alternatives[i] ? join(watch.taken(plain_), "+") : "MPI alone";
    }
  }
  for (std::size_t i = 0; i < alternatives.size(); ++i) {
    std::ranges::sort(seconds[i]);
    timings[i].microseconds = wrong[i] ? INFINITY : 1e6 * seconds[i][rounds / 2];
    if (wrong[i])
      faults_.insert(fmt::format("{}: wrong bytes on the route {}", traffic.name(), timings[i].routes));
    double& best =
        best_[traffic.name()][timings[i].routes].try_emplace(traffic.bytes, INFINITY).first->second;
    best = std::min(best, timings[i].microseconds);
  }
  return timings;
}

}  // namespace ferry::tune
