// Which communicator has which team. All members agree on whether there is one. Call these
// without the engine's lock: founding a team is collective, and blocks.
#pragma once
#include "team/team.hpp"

namespace ferry::team {

// Inside MPI_Init and MPI_Finalize.
void found_world_team(const route::Job& job);
void disband_world_team();

// For a communicator that has just been made, from the processes of `parent` if that is not null.
// A non-blocking collective could not found a team later.
void found_team(MPI_Comm comm, MPI_Comm parent);

// Null if it has none. For a blocking call, a communicator that was made unseen gets one now.
Team* team_of(MPI_Comm comm, bool blocking);

// Another with the same members, for collectives that start in any order. Null if there is no room.
// The queue of `team` must be empty.
std::unique_ptr<Team> team_like(Team& team);

}  // namespace ferry::team
