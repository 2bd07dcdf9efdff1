// The parts of what `ferry tune` prints.
#pragma once
#include "timer.hpp"

namespace ferry::tune {

// The best time of each route, for each kind of traffic and size.
std::string table_of_routes(const Timer& timer);

std::string table_of_values(const Values& before, const Values& after);

struct Gain {
  Traffic traffic;
  std::vector<Timing> timings;  // before, after, and perhaps the MPI alone
};
std::string table_of_gains(const std::vector<Gain>& gains);

}  // namespace ferry::tune
