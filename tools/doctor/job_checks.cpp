// What shows only when ranks are compared.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "checks.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::doctor {
namespace {

// Open MPI puts its own folders in front once more on remote nodes, which changes no search.
std::string without_repeats(const std::string& path) {
  std::vector<std::string> folders;
  for (const std::string& folder : split(path, ':')) {
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  return join(folders, ":");
}

void compare_values(const std::string& name, const std::string& expected, Report& report) {
  std::vector<int> others;
  std::string example;
  for (const RankFacts& facts : report.ranks) {
    const auto found = facts.environment.find(name);
    if (found == facts.environment.end() || found->second == expected) continue;
    if (others.empty()) example = found->second;
    others.push_back(facts.rank);
  }
  if (others.empty()) return;
  report.add({Severity::warning, "environment-differs",
              fmt::format("{} is '{}' on rank 0, but '{}' on rank {}.", name, expected, example, others[0]),
              "A remote shell does not inherit your variables or modules. Pass them on with mpiexec -x NAME "
              "(Open MPI), "
              "-genvall (MPICH) or srun --export=ALL, and install the same software on every node.",
              others});
}

void check_placement(const Node& node, Report& report) {
  std::set<std::string> used, visible;
  std::vector<int> users, blind;
  for (const RankFacts* facts : node) {
    if (facts->gpu.empty()) continue;
    users.push_back(facts->rank);
    used.insert(facts->gpu);
    for (const gpu::DeviceFacts& device : facts->gpus.devices) visible.insert(device.uuid);
  }
  for (const RankFacts* facts : node) {
    const auto is_used = [&](const gpu::DeviceFacts& device) { return used.contains(device.uuid); };
    if (!facts->gpu.empty() && std::ranges::count_if(facts->gpus.devices, is_used) < std::ssize(used))
      blind.push_back(facts->rank);
  }
  if (used.size() < std::min(users.size(), visible.size())) {
    report.add({Severity::warning, "gpus-idle",
                fmt::format("{} ranks of a node have {} of its {} GPUs as device 0. Unless the program picks "
                            "devices itself, they share while the rest idle.",
                            users.size(), used.size(), visible.size()),
                "Use `ferry run --bind-gpu`, or have the program choose a device by its local rank.", users});
  }
  if (!blind.empty()) {
    report.add({Severity::warning, "gpus-hidden",
                "These ranks cannot see a GPU that another rank of their node uses, so IPC may be "
                "refused and messages go through host memory.",
                "Let every rank see all of the node's GPUs (Slurm: --gpus-per-node and --gpu-bind=none, not "
                "--gpus-per-task), and use `ferry run --bind-gpu`.",
                blind});
  }
}

}  // namespace

std::map<std::string, std::string> shared_environment(const Report& report) {
  std::map<std::string, std::string> values{{"The MPI", report.mpi_name + " in " + report.mpi_library}};
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"})
    values[name] = without_repeats(environment_variable(name));
  values["UCX_TLS"] = environment_variable("UCX_TLS");
  for (const SettingText& setting : describe_settings(settings())) values[setting.name] = setting.value;
  return values;
}

void compare_ranks(Report& report) {
  const bool any_gpu =
      std::ranges::any_of(report.ranks, [](const RankFacts& facts) { return !facts.gpu.empty(); });
  for (const RankFacts& facts : report.ranks) {
    for (Finding finding : facts.findings) {
      // A job may have ranks that use only host memory.
      if (any_gpu && (finding.id == "no-driver" || finding.id == "no-gpu"))
        finding.severity = Severity::warning;
      finding.ranks = {facts.rank};
      report.add(finding);
    }
  }
  for (const auto& [name, value] : report.ranks.front().environment) compare_values(name, value, report);
  for (const Node& node : by_node(report.ranks)) check_placement(node, report);
}

}  // namespace ferry::doctor
