#pragma once
#include "rma/service.hpp"
#include "runtime/operation.hpp"

namespace ferry::rma {

// Starts a call on GPU memory at the target, from the origin's side. It is complete once the target's memory
// has been read or written. `element` is null unless the call is atomic.
std::shared_ptr<Operation> start_operation(Service& service, const Access& access, Target target,
                                           MPI_Datatype element);

}  // namespace ferry::rma
