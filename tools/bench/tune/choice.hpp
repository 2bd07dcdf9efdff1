// From times to a setting. A cost is a sum of logarithms of times, so a tenth counts the same at every size.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <vector>

namespace ferry::tune {

// Less than this, in the mean, is taken for noise, and the default stays.
constexpr double least_gain = 0.03;

// For a choice that may not be more than this much slower than the usual one at any size, whatever it gains
// at others.
constexpr double most_loss = 0.05;
inline double bounded_cost(double time, double usual_time) {
  return time > (1 + most_loss) * usual_time ? HUGE_VAL : std::log(time);
}

// The costs of the two sides of a threshold at one size, each over `samples` times.
struct Sides {
  double below = 0, above = 0;
  int samples = 0;
};

// The least size that should take the upper side; 0 for all, or `never`.
inline std::size_t best_threshold(const std::map<std::size_t, Sides>& costs, std::size_t usual,
                                  std::size_t never) {
  // Wrong bytes cost so much that no gain makes up for them.
  constexpr double most_cost = 1e6;
  const auto gain_of = [&](std::size_t threshold) {
    double gain = 0;
    for (const auto& [size, sides] : costs) {
      if ((size >= threshold) == (size >= usual)) continue;
      const double rise = std::min(sides.above, most_cost) - std::min(sides.below, most_cost);
      gain += (size >= threshold ? -rise : rise) - least_gain * sides.samples;
    }
    return gain;
  };
  std::vector<std::size_t> candidates{usual};
  for (const auto& [size, sides] : costs) candidates.push_back(size == costs.begin()->first ? 0 : size);
  candidates.push_back(never);
  return std::ranges::max(candidates, {}, gain_of);
}

// The place of the best of some alternatives, of which the first is the usual one.
inline std::size_t best_alternative(std::vector<double> costs, int samples) {
  costs.front() -= least_gain * samples;
  return static_cast<std::size_t>(std::ranges::min_element(costs) - costs.begin());
}

}  // namespace ferry::tune
