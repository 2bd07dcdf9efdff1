#pragma once
#include "collective/vectors.hpp"

namespace ferry::collective {

// Reduces with kernels on each node, and with the host MPI between nodes. Every member calls it.
// Returns false, with nothing written and the reason in the effort, if that cannot be done.
team::Task<bool> reduce_on_gpus(Part& part, const Vectors& vectors);

}  // namespace ferry::collective
