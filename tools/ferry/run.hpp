#pragma once
#include <string>
#include <vector>

namespace ferry::command {

struct RunOptions {
  bool simulate = false;
  std::string mpi;
  std::vector<std::string> command;
};

// Becomes the program. Otherwise says why not, and returns an exit status as a shell would.
int run(RunOptions options);

}  // namespace ferry::command
