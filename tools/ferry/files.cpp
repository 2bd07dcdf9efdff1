#include "files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "support/process.hpp"

namespace ferry {

bool is_program(const std::filesystem::path& path) {
  std::error_code unreadable;
  return is_regular_file(path, unreadable) && access(path.c_str(), X_OK) == 0;
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  // Launchers also look in the working directory, last.
  std::istringstream folders(environment_variable("PATH") + ":.");
  for (std::string folder; std::getline(folders, folder, ':');) {
    auto path = std::filesystem::path(folder.empty() ? "." : folder) / name;
    if (is_program(path)) return path;
  }
  return std::nullopt;
}

std::string contents_of(const std::filesystem::path& file) {
  std::string text;
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return text;
  while (read_more(descriptor, text, std::chrono::seconds(1)) == Reading::more) {
  }
  close(descriptor);
  return text;
}

}  // namespace ferry
