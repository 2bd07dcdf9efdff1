#pragma once
#include "results.hpp"
#include "workload.hpp"

namespace ferry::bench {

// Follows the data in `out`, and must stay as it is.
constexpr std::size_t guard_bytes = 64;

// Checks and times one task by one method. Every call is collective.
class Measurement {
 public:
  // The ranks confer through `control`, which Ferry's counters must not see.
  Measurement(const Task& task, const Carrier& carrier, Mpi& control);

  // Takes one step on data that no earlier step has had, and looks at the outcome.
  void check();
  // Checks, warms up and times, and adds a figure and any routes to the row.
  void add_to(Row& row);

  // Where the first wrong byte was found, if any was. All ranks agree.
  const std::string& wrong_data() const { return wrong_data_; }

 private:
  void load_fresh_data();
  void inspect();
  double seconds_per_step(int steps);
  int warm_up();
  Figure figure_from(double seconds, int iterations);

  Task task_;
  Carrier carrier_;
  Mpi& control_;
  Recipe recipe_;
  std::unique_ptr<Workload> workload_;
  Contents contents_;
  std::string wrong_data_;
};

}  // namespace ferry::bench
