#pragma once
#include <vector>

#include "mpi.hpp"

namespace ferry::bench {

bool ferry_is_loaded();

// Finds which routes a family of tests takes from now on, by Ferry's counters.
class RouteWatch {
 public:
  explicit RouteWatch(Family family);

  // Collective: those that any rank took. Empty without Ferry.
  std::vector<std::string> taken(Mpi& mpi) const;

 private:
  Family family_;
  std::vector<double> before_;
};

}  // namespace ferry::bench
