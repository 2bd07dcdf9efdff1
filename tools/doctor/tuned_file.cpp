#include "tuned_file.hpp"

#include <fmt/format.h>

namespace ferry::doctor {

// This program is in lib/ferry of its tree.
TunedFile::TunedFile(const std::string& mpi_version)
    : path(config_file(
          std::filesystem::canonical("/proc/self/exe").parent_path().parent_path().parent_path())),
      config(path.empty() ? Config() : read_config(path, this_machine(mpi_version))) {}

void TunedFile::check(Findings& findings) const {
  for (const std::string& complaint : config.complaints)
    findings.push_back(
        {Severity::warning, "bad-setting", complaint, "Correct the file, or run `ferry tune` again."});
  if (!config.entries.empty())
    findings.push_back({Severity::note, "tuned",
                        fmt::format("The job takes settings from {}.", path.string()),
                        "`ferry doctor --settings` shows them, and FERRY_CONFIG=none does without."});
}

}  // namespace ferry::doctor
