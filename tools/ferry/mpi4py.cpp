#include "mpi4py.hpp"

#include <algorithm>

#include "launcher.hpp"
#include "libraries.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::command {
namespace {

constexpr const char* survey_script =
#include "survey.inc"
    ;

std::vector<std::string> values_of(const Survey& survey, const std::string& kind) {
  std::vector<std::string> values;
  for (const std::string& line : survey) {
    if (line.starts_with(kind + " ")) values.push_back(line.substr(kind.size() + 1));
  }
  return values;
}

// One for each extension module that mpi4py may choose.
std::vector<Detected> modules_in(const Survey& survey) {
  const auto wanted = values_of(survey, "abi");
  std::vector<Detected> modules;
  for (const std::string& file : values_of(survey, "module")) {
    const Detected module = libraries_of(file);
    if (!module.abi.empty() && (wanted.empty() || wanted[0] == module.abi)) modules.push_back(module);
  }
  return modules;
}

// The module for the first library that is in one of mpi4py's own places.
Detected module_by_place(const Survey& survey, const std::vector<Detected>& modules) {
  for (const std::filesystem::path place : values_of(survey, "place")) {
    std::error_code missing;
    for (Detected module : modules) {
      const auto library = is_directory(place, missing) ? mpi_in(place, module.abi) : place;
      if (!exists(library, missing) || abi_of_library(library) != module.abi) continue;
      module.mpi = absolute(library);
      return module;
    }
  }
  return {};
}

// Any launcher may go with the standard ABI, which is taken if only its library can be found.
Detected module_by_launcher(std::vector<Detected> modules) {
  const auto is_installed = [&](auto module) { return module != modules.end() && !module->mpi.empty(); };
  const auto launched = std::ranges::find(modules, launcher_abi(), &Detected::abi);
  const auto standard = std::ranges::find(modules, "standard", &Detected::abi);
  if (is_installed(launched)) return *launched;
  if (is_installed(standard)) return *standard;
  const auto chosen =
      launched != modules.end() ? launched : std::ranges::find(modules, abi_of_mpiexec(), &Detected::abi);
  if (chosen != modules.end() && chosen->mpi.empty()) chosen->mpi = find_mpi(chosen->abi);
  if (is_installed(chosen)) return *chosen;
  const auto other =
      std::ranges::find_if(modules, [](const Detected& module) { return !module.mpi.empty(); });
  if (other != modules.end()) return *other;
  return chosen == modules.end() ? Detected{} : *chosen;
}

}  // namespace

Survey survey_of(const std::filesystem::path& python) {
  return split(output_of({python, "-c", survey_script}), '\n');
}

// A wheel of mpi4py has a module for each ABI. It takes an MPI that is loaded already, so it will
// follow this choice even where it would have made another.
Detected mpi4py_libraries(const Survey& survey) {
  std::vector<Detected> modules = modules_in(survey);
  if (modules.empty()) return {};
  if (values_of(survey, "module").size() == 1 && !modules[0].mpi.empty()) return modules[0];
  if (Detected module = module_by_place(survey, modules); !module.abi.empty()) return module;
  if (modules.size() > 1) return module_by_launcher(modules);
  if (modules[0].mpi.empty()) modules[0].mpi = find_mpi(modules[0].abi);
  return modules[0];
}

}  // namespace ferry::command
