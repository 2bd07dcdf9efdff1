#pragma once
#include "collective/usage.hpp"
#include "team/alarm.hpp"
#include "team/effort.hpp"

namespace ferry::collective {

// This rank's part in a well-formed call that Ferry carries out in steps.
struct Part {
  // Make it inside the user's call, under the lock. The first three must outlive it.
  Part(const Call& of, const Shape& place, const std::optional<Usage>& buffers, const team::Occasion& when);
  // Once the effort is over: reports the route, or throws the failure.
  void conclude();

  const Call& call;
  const Shape& shape;
  const std::optional<Usage>& usage;
  team::Occasion occasion;
  team::Effort effort;
};

// Counts and logs a call, if it has a GPU buffer on this rank.
void report(const Call& call, const Usage& usage, Route route, const char* why);

}  // namespace ferry::collective
