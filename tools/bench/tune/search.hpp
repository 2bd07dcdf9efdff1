// Settles one setting after another, each with the earlier ones in force.
#pragma once
#include <functional>

#include "timer.hpp"

namespace ferry::tune {

struct Plan {
  Topology topology;
  std::size_t most_bytes;
  std::string native;  // the value of FERRY_NATIVE that gives that route; empty if it is not to be tried
  bool has_gdrcopy;
  // Collective. It is told what comes next, and says whether there is time for it.
  std::function<bool(const std::string& step)> begin;
};

// Ferry's own defaults, for all that can be tuned but FERRY_NCCL, which is the user's to forbid.
Values default_values();

// Collective. It changes `values` to the best that it finds.
void search(const Plan& plan, Timer& timer, Values& values);

// Between pairs, and for each collective.
std::vector<Traffic> pair_traffic(const std::vector<Pair>& pairs, const std::vector<std::size_t>& sizes);
std::vector<Traffic> collective_traffic(const std::vector<std::size_t>& sizes);

}  // namespace ferry::tune
