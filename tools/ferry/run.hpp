#pragma once
#include <optional>
#include <string>
#include <vector>

namespace ferry::command {

struct RunOptions {
  bool simulate = false;
  std::string mpi;
  std::optional<std::string> report;  // empty for no file
  std::string trace;
  std::vector<std::string> command;
};

// Becomes the program. Otherwise says why not, and returns an exit status as a shell would.
int run(RunOptions options);

// The same for one of Ferry's own MPI programs, lib/ferry/NAME-ABI. The command is its name and arguments.
int run_tool(RunOptions options);

}  // namespace ferry::command
