// Starting and ending the layers beneath. Call these without the lock.
#pragma once
#include "runtime/engine.hpp"

namespace ferry::mpi {

// Sets `running_engine`.
void open_engine(const Job& job);
// When MPI_Init replaces a solitary job. Requests stay in flight.
void replace_job(Job& job, Job by);
// Only then do messages take tickets, so every peer's job must be in place.
void start_helper(Helper& helper);
// From here on no message takes a ticket.
void stop_helper();

// Completes what freed requests left in flight. It is collective, even over ranks without an engine.
// With `for_good`, no ticket is answered afterwards.
void finish_with_world(const Job& job, bool for_good);
// The same for an engine that is solitary or has outlived the world. It is not collective.
void finish_alone();
void close_engine();

// Any call may be how the program learns that a freed receive has been matched, and MPI would have filled
// its buffer by then.
void settle_freed_receives();

}  // namespace ferry::mpi
