#pragma once
#include "core/options.hpp"

namespace ferry::bench {

// The child's side of core/trial.hpp, as the starter or a member. It returns only if the trial passed.
void take_part_in_trial(const Options& options);

}  // namespace ferry::bench
