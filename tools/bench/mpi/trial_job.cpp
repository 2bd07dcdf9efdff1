#include "trial_job.hpp"

#include <mpi.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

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

MPI_Comm spawn_members(Options options) {
  options.arguments.insert(options.arguments.begin(), "--trial-member");
  std::vector<char*> arguments(options.arguments.size() + 1);
  for (std::size_t i = 0; i < options.arguments.size(); ++i) arguments[i] = options.arguments[i].data();
  MPI_Comm members = MPI_COMM_NULL;
  MPI_Comm_spawn(own_program().c_str(), arguments.data(), options.trial_ranks, MPI_INFO_NULL, 0,
                 MPI_COMM_SELF, &members, MPI_ERRCODES_IGNORE);
  return members;
}

// Each member sends its process id, and an empty message once it has passed. An MPI need not tell the
// starter of a crash, so it watches those processes.
void act_as_starter(const Options& options) {
  MPI_Comm members = spawn_members(options);
  std::vector<int> processes(static_cast<std::size_t>(options.trial_ranks));
  int rank = 0;
  for (int& process : processes) MPI_Recv(&process, 1, MPI_INT, rank++, 0, members, MPI_STATUS_IGNORE);
  announce(trial_started);
  for (rank = 0; rank < options.trial_ranks; ++rank) {
    for (int arrived = 0; arrived == 0; usleep(1000)) {
      for (const int process : processes) {
        if (kill(process, 0) != 0) _exit(failure_status);
      }
      MPI_Iprobe(rank, 0, members, &arrived, MPI_STATUS_IGNORE);
    }
    MPI_Recv(nullptr, 0, MPI_INT, rank, 0, members, MPI_STATUS_IGNORE);
  }
  announce(trial_passed);
  MPI_Barrier(members);
  MPI_Comm_disconnect(&members);
}

void pass_or_end(const Options& options) {
  if (!try_every_size(options, *bare_world())) MPI_Abort(MPI_COMM_WORLD, failure_status);
}

void act_as_member(const Options& options, MPI_Comm starter) {
  const int process = getpid();
  MPI_Send(&process, 1, MPI_INT, 0, 0, starter);
  pass_or_end(options);
  MPI_Send(nullptr, 0, MPI_INT, 0, 0, starter);
  MPI_Barrier(starter);
  MPI_Comm_disconnect(&starter);
}

}  // namespace

void take_part_in_trial(const Options& options) {
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  // No launcher knows of this process, so none would end it with the job.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (options.trial == TrialRole::starter) return act_as_starter(options);
  MPI_Comm starter = MPI_COMM_NULL;
  MPI_Comm_get_parent(&starter);
  if (starter != MPI_COMM_NULL) return act_as_member(options, starter);
  announce(trial_started);
  pass_or_end(options);
  announce(trial_passed);
}

}  // namespace ferry::bench
