#include "launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "files.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::command {
namespace {

// Slurm comes last in each list: an mpiexec inside an allocation passes on the values of its daemon.
constexpr std::array local_rank_names{"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                      "MVP_COMM_WORLD_LOCAL_RANK",  "MV2_COMM_WORLD_LOCAL_RANK",
                                      "PALS_LOCAL_RANKID",          "SLURM_LOCALID"};
constexpr std::array local_size_names{
    "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MVP_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",  "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"};
constexpr std::array rank_names{"OMPI_COMM_WORLD_RANK", "PMI_RANK",    "PMI_ID",      "PMIX_RANK",
                                "MV2_COMM_WORLD_RANK",  "PALS_RANKID", "SLURM_PROCID"};
constexpr std::array size_names{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                                "SLURM_STEP_NUM_TASKS"};

// Slurm writes a list such as "4(x2),3".
std::optional<std::size_t> leading_number(const std::string& text) {
  return parse_number(text.substr(0, text.find_first_of("(,")));
}

std::optional<std::size_t> first_number_among(std::span<const char* const> names) {
  for (const char* name : names) {
    if (const auto number = leading_number(environment_variable(name))) return number;
  }
  return std::nullopt;
}

std::filesystem::path folder_of(pid_t process) { return "/proc/" + std::to_string(process); }

// 0 if it cannot be known. The line is "PID (NAME) STATE PARENT ...", and NAME may hold anything.
pid_t parent_of(pid_t process) {
  const std::string line = contents_of(folder_of(process) / "stat");
  const auto fields = split(line.substr(line.rfind(')') + 1), ' ');
  return fields.size() < 2 ? 0 : static_cast<pid_t>(parse_number(fields[1]).value_or(0));
}

std::optional<std::size_t> number_in_environment(pid_t process, const std::string& name) {
  for (const std::string& entry : split(contents_of(folder_of(process) / "environ"), '\0')) {
    if (entry.starts_with(name + "=")) return parse_number(entry.substr(name.size() + 1));
  }
  return std::nullopt;
}

bool is_launcher(const std::string& name) {
  constexpr std::array starts{"mpiexec", "mpirun", "orterun", "orted", "prte", "hydra_pmi_proxy", "mpispawn"};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

std::string launcher_abi() {
  if (!environment_variable("OMPI_COMM_WORLD_SIZE").empty()) return "openmpi";
  return environment_variable("PMI_RANK").empty() && environment_variable("PMI_ID").empty() ? "" : "mpich";
}

std::string abi_of_mpiexec() {
  const std::string version = output_of({"mpiexec", "--version"});
  if (version.empty()) return {};
  return version.find("Open MPI") != std::string::npos || version.find("OpenRTE") != std::string::npos
             ? "openmpi"
             : "mpich";
}

std::filesystem::path launcher_program() {
  std::error_code unreadable;
  if (!launched_size()) return canonical(find_program("mpiexec").value_or(""), unreadable);
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    std::filesystem::path program = read_symlink(folder_of(process) / "exe", unreadable);
    if (is_launcher(program.filename())) return program;
  }
  return {};
}

bool started_by_srun() {
  return !environment_variable("SLURM_STEP_NUM_TASKS").empty() && launcher_program().empty();
}

std::optional<std::size_t> launched_rank() { return first_number_among(rank_names); }
std::optional<std::size_t> launched_size() { return first_number_among(size_names); }
std::optional<std::size_t> local_rank() { return first_number_among(local_rank_names); }
std::optional<std::size_t> local_size() { return first_number_among(local_size_names); }

std::map<std::size_t, pid_t> local_processes() {
  const auto* const name = std::ranges::find_if(local_rank_names, [](const char* candidate) {
    return parse_number(environment_variable(candidate)).has_value();
  });
  if (name == local_rank_names.end()) return {};
  pid_t launcher = getppid();  // wrapper scripts may lie between
  while (launcher > 0 && number_in_environment(launcher, *name)) launcher = parent_of(launcher);
  std::map<std::size_t, pid_t> processes;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process = static_cast<pid_t>(parse_number(entry.path().filename().string()).value_or(0));
    if (process == 0 || parent_of(process) != launcher) continue;
    if (const auto rank = number_in_environment(process, *name)) processes[*rank] = process;
  }
  return processes;
}

}  // namespace ferry::command
