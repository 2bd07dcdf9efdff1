// FERRY_WAIT_WARNING: a rank says what it has long waited for. Without it these do nothing.
#pragma once
#include "mpi/call_span.hpp"

namespace ferry::mpi {

// As the call begins. It keeps what no other thread may look up.
void prepare_warning(ObservedCall& call);

// These two need the mutex of the open calls.
// As the call ends, so that a later wait can say what its requests are.
void remember_requests(const ObservedCall& call);
// In the monitor. It speaks again whenever the wait has doubled.
void warn_if_overdue(ObservedCall& call, const Profile& profile);

}  // namespace ferry::mpi
