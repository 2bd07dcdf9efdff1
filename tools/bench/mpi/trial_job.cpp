#include "trial_job.hpp"

#include <fcntl.h>
#include <mpi.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "core/child.hpp"
#include "core/sweep.hpp"
#include "core/trial.hpp"
#include "world.hpp"

namespace ferry::bench {
namespace {

void announce(const char* milestone) {
  std::fputs(milestone, stdout);
  std::fflush(stdout);
}

void spawn_members(Options options, int pipe_end) {
  const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(pipe_end);
  options.arguments.insert(options.arguments.begin(), {"--trial-pipe", path});
  std::vector<char*> arguments(options.arguments.size() + 1);
  for (std::size_t i = 0; i < options.arguments.size(); ++i) arguments[i] = options.arguments[i].data();
  MPI_Comm members = MPI_COMM_NULL;
  MPI_Comm_spawn(own_program().c_str(), arguments.data(), options.trial_ranks, MPI_INFO_NULL, 0,
                 MPI_COMM_SELF, &members, MPI_ERRCODES_IGNORE);
}

// An MPI need not tell the starter of a crash, so it watches the members that it knows.
pid_t next_report(int pipe_end, const std::vector<pid_t>& members) {
  for (pid_t member = 0;; usleep(1000)) {
    const bool lost =
        std::any_of(members.begin(), members.end(), [](pid_t each) { return kill(each, 0) != 0; });
    if (read(pipe_end, &member, sizeof member) == sizeof member) return member;
    if (lost) _exit(failure_status);
  }
}

// Each member reports its process id as it starts, and again once all have passed. That goes by a pipe,
// since shared-memory transports do not reach from one job to another.
void act_as_starter(const Options& options) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) _exit(failure_status);
  spawn_members(options, ends[1]);
  std::vector<pid_t> members;
  while (std::ssize(members) < options.trial_ranks) members.push_back(next_report(ends[0], members));
  announce(trial_started);
  next_report(ends[0], members);
  announce(trial_passed);
}

void pass_or_end(const Options& options) {
  if (!try_every_size(options, *bare_world())) MPI_Abort(MPI_COMM_WORLD, failure_status);
}

void act_as_member(const Options& options) {
  const int pipe_end = open(options.trial_pipe.c_str(), O_WRONLY | O_CLOEXEC);
  const auto report = [&] {
    const pid_t own = getpid();
    if (write(pipe_end, &own, sizeof own) != sizeof own) MPI_Abort(MPI_COMM_WORLD, failure_status);
  };
  report();
  pass_or_end(options);
  MPI_Barrier(MPI_COMM_WORLD);
  report();
  close(pipe_end);
}

}  // namespace

void take_part_in_trial(const Options& options) {
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  // No launcher knows of this process, so none would end it with the job.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (options.trial == TrialRole::starter) return act_as_starter(options);
  if (!options.trial_pipe.empty()) return act_as_member(options);
  announce(trial_started);
  pass_or_end(options);
  announce(trial_passed);
}

}  // namespace ferry::bench
