// Which communicator has which team. All members agree on whether there is one. Call these
// without the engine's lock: founding a team is collective, and blocks.
#pragma once
#include "team/team.hpp"

namespace ferry::team {

// Inside MPI_Init and MPI_Finalize.
void found_world_team(const route::Job& job);
void disband_world_team();
// When sessions outlive MPI_Finalize. Peers may start afresh, so from here on only a communicator
// that is made from one with a team gets its own.
void refuse_newcomers();

// For a communicator that has just been made, from the processes of `parent` if that is not null.
// A non-blocking collective could not found a team later.
void found_team(MPI_Comm comm, MPI_Comm parent);

// Whether every process of an intracommunicator is of this job, and has a helper thread.
bool can_cooperate(MPI_Comm comm);
// Around MPI_Comm_idup, under the lock or not. `made` is null if it failed.
void duplication_began();
void duplication_ended(MPI_Comm made);

// Null if it has none. If the call `may_block`, a communicator that could not have one at once gets it now.
Team* team_of(MPI_Comm comm, bool may_block);

// Another with the same members, for collectives that start in any order. Null if none can be had.
// The queue of `team` must be empty.
std::unique_ptr<Team> team_like(Team& team);

}  // namespace ferry::team
