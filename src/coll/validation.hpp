// Faults in a call's arguments that some MPIs refuse and others do not, and that a staged copy or Ferry's own
// algorithms would hide. The host MPI is asked about each with a trial call: the same function, on this
// process alone, with small host buffers that have the same fault. Correct calls need no trial.
#pragma once
#include "coll/shape.hpp"

namespace ferry::coll {

// For a well-formed call: the code with which the host MPI would refuse it at once, or MPI_SUCCESS. No error
// handler has seen it. Call it without the lock.
int try_arguments(const Call& call, const Shape& shape);

}  // namespace ferry::coll
