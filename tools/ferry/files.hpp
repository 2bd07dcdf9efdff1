#pragma once
#include <filesystem>
#include <optional>
#include <string>

namespace ferry {

// The file that the shell would run for this name.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Empty if it cannot be read.
std::string contents_of(const std::filesystem::path& file);

}  // namespace ferry
