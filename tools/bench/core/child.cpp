#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <sstream>
#include <system_error>

namespace ferry::bench {
namespace {

constexpr int moment_ms = 20;

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::any_of(starts.begin(), starts.end(),
                     [&](std::string_view start) { return text.starts_with(start); });
}

// The user's tuning stays, so that the child's MPI takes the same transports.
bool ties_to_job(std::string_view variable) {
  if (starts_with_any(variable, {"OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix", "OMPI_MCA_num_procs",
                                 "OMPI_MCA_initial_wdir", "OMPI_MCA_rmaps_", "OMPI_MCA_hwloc_",
                                 "OMPI_MCA_PREFIXES", "OMPI_MCA_btl_tcp_if_"}))
    return true;
  if (starts_with_any(variable,
                      {"OMPI_MCA_", "PMIX_MCA_", "PMIX_PREFIX", "PMIX_INSTALL_PREFIX", "PRTE_PREFIX"}))
    return false;
  return starts_with_any(variable, {"OMPI_", "PMI_", "PMIX_", "PRTE_", "HYDRA_", "HYDI_", "MPI_LOCAL",
                                    "SLURM_", "PBS_", "LSB_", "PALS_", "FLUX_"});
}

std::string without_ferry(std::string preload) {
  std::replace(preload.begin(), preload.end(), ' ', ':');
  std::istringstream libraries(preload);
  std::string kept;
  for (std::string library; std::getline(libraries, library, ':');) {
    if (!library.substr(library.rfind('/') + 1).starts_with("libferry-")) kept.append(library).append(":");
  }
  return kept;
}

std::vector<std::string> child_environment(const std::string& programs) {
  // The child's ranks share this job's cores, and its user, whom the launcher has accepted.
  std::vector<std::string> variables{"OMPI_MCA_rmaps_base_oversubscribe=1",
                                     "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
                                     "OMPI_ALLOW_RUN_AS_ROOT=1",
                                     "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                     "PRTE_ALLOW_RUN_AS_ROOT=1",
                                     "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1"};
  // Open MPI reaches spawned ranks by TCP, and leaves out the one interface that every machine has.
  variables.emplace_back("OMPI_MCA_btl_tcp_if_include=lo");
  const std::string preload = "LD_PRELOAD=", path = "PATH=";
  for (char** each = environ; *each != nullptr; ++each) {
    std::string variable = *each;
    if (variable.starts_with(path)) variable.insert(path.size(), programs + ":");
    if (ties_to_job(variable)) continue;
    variables.push_back(
        variable.starts_with(preload) ? preload + without_ferry(variable.substr(preload.size())) : variable);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

std::string own_program() {
  std::array<char, PATH_MAX> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) < 0)
    throw std::system_error(errno, std::generic_category(), "/proc/self/exe");
  return path.data();
}

Child::Child(const std::vector<std::string>& arguments, const std::string& programs) {
  std::vector<std::string> command{own_program()}, environment = child_environment(programs);
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  // In a process group of its own, whatever it starts can be ended with it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawn(&process_, command[0].c_str(), &actions, &attributes,
                                pointers_to(command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  pipe_ = ends[0];
  if (error == 0) return;
  close(pipe_);
  throw std::system_error(error, std::generic_category(), "starting " + command[0]);
}

// It gets a moment to tidy up and to leave the GPU, which it would otherwise share with the timed work.
Child::~Child() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (!has_ended() && std::chrono::steady_clock::now() < deadline) read_some();
  kill(-process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  close(pipe_);
}

// It is not reaped here, so that its id stays its own.
bool Child::has_ended() const {
  siginfo_t info{};
  return waitid(P_PID, static_cast<id_t>(process_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

bool Child::read_some() {
  pollfd wanted{pipe_, POLLIN, 0};
  if (poll(&wanted, 1, moment_ms) <= 0) return false;
  std::array<char, 4096> part{};
  const ssize_t got = read(pipe_, part.data(), part.size());
  if (got > 0) output_.append(part.data(), static_cast<std::size_t>(got));
  return got > 0;
}

bool Child::prints(std::string_view text, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (output_.find(text) == std::string::npos) {
    const bool had_ended = has_ended();
    if ((!read_some() && had_ended) || std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

}  // namespace ferry::bench
