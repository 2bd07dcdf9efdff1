// Finds out which MPI a program uses.
#pragma once
#include <filesystem>
#include <span>
#include <string>

namespace ferry::command {

struct Detected {
  std::string abi;        // "openmpi", "mpich", "standard", or empty if the program does not tell
  std::string mpi;        // the path of that MPI's library
  bool linked = false;    // the program loads it at start-up
  std::string sanitizer;  // a run-time library that must be loaded before any other
  std::string soname{};   // the name by which the program asks for its MPI
  bool links_hip = false;
  bool links_unversioned_ferry = false;
};

Detected inspect(const std::filesystem::path& program);

// For a program that has no MPI itself: the first that has one among its arguments or, for a script, in its
// text.
Detected inspect_wrapped(const std::filesystem::path& wrapper, std::span<const std::string> arguments);

}  // namespace ferry::command
