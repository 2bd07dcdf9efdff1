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
  std::uint64_t start = 0;  // of a persistent one, from 1
};

// Inside MPI_Init and MPI_Finalize.
void listen_for_alarms(const route::Job& job);
void stop_listening_for_alarms();

// Whether one waits to be collected. It makes no MPI call.
bool alarm_has_come();
// Makes room for the next. It needs the engine's lock, as does an Alarm.
void collect_alarms();

class Alarm {
 public:
  explicit Alarm(const Occasion& occasion);
  // Whether every member's MPI has it.
  bool delivered();

 private:
  std::unique_ptr<std::array<std::uint64_t, 3>> words_;
  std::vector<MPI_Request> sends_;
  std::chrono::steady_clock::time_point deadline_;
};

// Call it once the host MPI's collective has ended. It throws if an alarm was raised for that, or for
// an earlier one that never looked. With no alarm it costs one load, and takes no lock.
void heed_alarms(const Occasion& occasion);

}  // namespace ferry::team
