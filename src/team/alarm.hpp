// A rank whose GPU fails in a staged collective must still join it, or the others would wait for
// ever. First it raises an alarm, so that they do not take what it sends for data.
#pragma once
#include <chrono>
#include <memory>

#include "team/team.hpp"

namespace ferry::team {

// A collective, as all members of its team name it. Without a team nobody can be told.
struct Occasion {
  Team* team = nullptr;
  std::uint64_t number = 0;
};

// Inside MPI_Init and MPI_Finalize.
void listen_for_alarms(const route::Job& job);
void stop_listening_for_alarms();

// Needs the engine's lock.
class Alarm {
 public:
  explicit Alarm(const Occasion& occasion);
  // Whether every member's MPI has it, or has had time enough to find it ahead of the data.
  bool delivered();

 private:
  std::unique_ptr<std::array<std::uint64_t, 2>> words_;
  std::vector<MPI_Request> sends_;
  std::chrono::steady_clock::time_point deadline_;
};

// Call it once the host MPI's collective has ended. It throws if an alarm was raised for that, or for
// an earlier one that never looked. With no alarm it costs one load, and takes no lock.
void heed_alarms(const Occasion& occasion);

}  // namespace ferry::team
