#pragma once
#include <filesystem>
#include <optional>
#include <string>

namespace ferry {

// Whether it is a file that may be executed.
bool is_program(const std::filesystem::path& path);
// The file that the shell would run for this name.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Empty if it cannot be read.
std::string contents_of(const std::filesystem::path& file);

}  // namespace ferry
