#include "detection.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "launcher.hpp"
#include "support/process.hpp"

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

// Prints mpi4py's extension modules, without importing them.
constexpr const char* list_extensions = R"(
import importlib.util, pathlib
spec = importlib.util.find_spec("mpi4py")
for folder in spec.submodule_search_locations if spec else ():
    print(*pathlib.Path(folder).glob("MPI.*so"), sep="\n")
)";

std::string abi_of(const std::string& soname) {
  if (soname == "libmpi.so.40") return "openmpi";
  if (soname.starts_with("libmpi_abi.so")) return "standard";
  if (soname == "libmpi.so.0") return "mpich";  // MVAPICH 4
  return soname.starts_with("libmpi") && soname.ends_with(".so.12") &&
                 soname.find("fort") == std::string::npos && soname.find("cxx") == std::string::npos
             ? "mpich"
             : "";
}

// Reads ldd's lines, "\tSONAME => PATH (ADDRESS)".
Detected libraries_of(const fs::path& file) {
  Detected detected;
  std::istringstream lines(output_of({"ldd", "--", fs::absolute(file)}));
  for (std::string line; std::getline(lines, line);) {
    const auto arrow = line.find(" => ");
    if (arrow == std::string::npos) continue;
    const auto start = line.find_first_not_of(" \t");
    const std::string soname = line.substr(start, arrow - start);
    const auto address = line.rfind(" (0x");
    const std::string path = address == std::string::npos ? "" : line.substr(arrow + 4, address - arrow - 4);
    if (soname.starts_with("libasan.")) detected.sanitizer = path;
    if (detected.abi.empty() && !abi_of(soname).empty()) {
      detected.abi = abi_of(soname);
      detected.mpi = path;
    }
  }
  return detected;
}

bool is_python(const fs::path& program) { return program.filename().string().starts_with("python"); }

// The Python that `program` is, or that its #! line names.
std::optional<fs::path> python_for(const fs::path& program) {
  std::array<char, 256> head{};
  std::ifstream(program).getline(head.data(), head.size());
  if (head[0] == '#' && head[1] == '!') {
    std::istringstream words(&head[2]);
    for (std::string word; words >> word;) {
      if (is_python(word)) return find_program(word);
    }
  }
  return is_python(program) ? std::optional(program) : std::nullopt;
}

// A wheel of mpi4py has a module for each ABI, and then the launcher decides. Any launcher may go with
// the standard ABI, which is taken if only its library can be found.
Detected mpi4py_libraries(const fs::path& python) {
  std::vector<Detected> modules;
  std::istringstream lines(output_of({python, "-c", list_extensions}));
  for (std::string line; std::getline(lines, line);) {
    if (Detected module = libraries_of(line); !module.abi.empty()) modules.push_back(module);
  }
  if (modules.size() == 1) return modules[0];
  const auto chosen = std::ranges::find(modules, launcher_abi(), &Detected::abi);
  const auto standard = std::ranges::find(modules, "standard", &Detected::abi);
  const auto is_installed = [&](auto module) { return module != modules.end() && !module->mpi.empty(); };
  if (!is_installed(chosen) && is_installed(standard)) return *standard;
  return chosen == modules.end() ? Detected{} : *chosen;
}

}  // namespace

Detected inspect(const fs::path& program) {
  Detected detected = libraries_of(program);
  detected.linked = !detected.abi.empty();
  if (detected.linked) return detected;
  const auto python = python_for(program);
  return python ? mpi4py_libraries(*python) : detected;
}

}  // namespace ferry::command
