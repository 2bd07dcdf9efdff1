// The file that `ferry tune` writes. docs/tuning.md has its format.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

#include "support/machine.hpp"

namespace ferry {

constexpr std::size_t config_format = 1;

struct Config {
  std::vector<std::string> entries;     // NAME=VALUE, each of a setting that can be tuned
  std::vector<std::string> complaints;  // about the first bad lines
};

// The one that FERRY_CONFIG names, or else the site's in that installed tree. Empty if there is none.
std::filesystem::path config_file(const std::filesystem::path& tree);

// A bad line is left out. For another format or machine there are no entries.
Config parse_config(const std::string& name, std::string_view text, const Machine& machine);
Config read_config(const std::filesystem::path& file, const Machine& machine);

// `notes` become comments.
std::string config_text(const Machine& machine, const std::vector<std::string>& entries,
                        const std::vector<std::string>& notes);

}  // namespace ferry
