#include "detection.hpp"

#include <array>
#include <fstream>
#include <iomanip>
#include <regex>
#include <sstream>

#include "files.hpp"
#include "libraries.hpp"
#include "mpi4py.hpp"
#include "support/process.hpp"

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

Detected inspect(const fs::path& program) {
  Detected detected = libraries_of(program);
  detected.linked = !detected.abi.empty();
  if (detected.linked) return detected;
  const auto python = python_for(program);
  return python ? mpi4py_libraries(survey_of(*python)) : detected;
}

// Only a path counts in a script, where a bare word is most likely a shell's command.
Detected inspect_wrapped(const fs::path& wrapper, std::span<const std::string> arguments) {
  std::vector<std::string> names(arguments.begin(), arguments.end());
  std::ifstream script(wrapper);
  if (script.get() == '#' && script.get() == '!') {
    for (std::string word; script >> std::quoted(word);) {
      if (word.starts_with('#'))
        std::getline(script, word);
      else if (word.find('/') != std::string::npos)
        names.push_back(word);
    }
  }
  const std::regex interpreter("python[0-9.]*[dt]*");
  for (const std::string& name : names) {
    const auto program = find_program(name);
    if (!program || !is_program(*program)) continue;
    // An interpreter is run to find its mpi4py, so a python_cleanup.sh must not pass for one.
    if (python_for(*program) == program && !std::regex_match(program->filename().string(), interpreter))
      continue;
    if (Detected detected = inspect(*program); !detected.abi.empty()) return detected;
  }
  return {};
}

}  // namespace ferry::command
