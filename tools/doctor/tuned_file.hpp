#pragma once
#include "report.hpp"
#include "support/config.hpp"

namespace ferry::doctor {

// What `ferry tune` has written, as a job on this machine reads it. All is empty if there is no file.
struct TunedFile {
  explicit TunedFile(const std::string& mpi_version);
  void check(Findings& findings) const;

  std::filesystem::path path;
  Config config;
};

}  // namespace ferry::doctor
