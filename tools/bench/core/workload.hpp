#pragma once
#include "pattern.hpp"
#include "piece.hpp"

namespace ferry::bench {

// One test at one size, as one rank sees it.
struct Task {
  const Options& options;
  std::size_t bytes;
  int rank, ranks;

  Operation operation() const { return options.test->operation; }
  // How many places a window of messages takes.
  int slots() const { return options.buffer_per_message ? options.window : 1; }
  std::size_t offset_of(int message) const { return static_cast<std::size_t>(message % slots()) * bytes; }
  // What `sender` has in them.
  Bytes slots_of(int sender, std::uint64_t seed) const;
};

struct Footprint {
  std::size_t in_bytes = 0, out_bytes = 0;
  // The pinned memory that staging either buffer takes, where that is not the whole buffer.
  std::optional<std::size_t> staged_bytes = std::nullopt;
};

// What a rank's buffers hold around a step.
struct Contents {
  Bytes in, out_after;
  Bytes out_before = inverted(out_after);
};

class Workload {
 public:
  virtual ~Workload() = default;
  // One iteration. Repeating it changes no data.
  virtual void step() = 0;
  // Every rank calls these around a run of steps, outside the timing.
  virtual void begin() {}
  virtual void end() {}
};

// What each family of tests provides. A footprint never shrinks as the size grows.
struct Recipe {
  Footprint (*footprint)(const Task&);
  Contents (*contents)(const Task&, std::uint64_t seed);
  std::unique_ptr<Workload> (*workload)(const Task&, const Carrier&);
};

Recipe pair_recipe();
Recipe collective_recipe();
Recipe one_sided_recipe();
Recipe pack_recipe();
Recipe halo_recipe();
Recipe step_recipe();
Recipe recipe_for(const Test& test);

template <class Kind>
std::unique_ptr<Workload> make_workload(const Task& task, const Carrier& carrier) {
  return std::make_unique<Kind>(task, carrier);
}

}  // namespace ferry::bench
