#pragma once
#include <optional>
#include <string>
#include <vector>

namespace ferry::command {

struct RunOptions {
  bool simulate = false;
  bool bind_gpu = false;
  std::string mpi;
  std::string mpi_library;            // to load in place of the one that the program names
  std::optional<std::string> report;  // empty for no file
  std::string trace;
  std::vector<std::string> command;
};

// Becomes the program. Otherwise says why not, and returns an exit status as a shell would.
int run(RunOptions options);

// The same for one of Ferry's own MPI programs, lib/ferry/NAME-ABI. The command is its name and arguments.
int run_tool(RunOptions options);

// The same for the doctor, on the MPI that `program` uses. That may be empty.
int run_doctor(RunOptions options, const std::string& program);

}  // namespace ferry::command
