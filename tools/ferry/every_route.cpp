#include "every_route.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <system_error>

#include "ferry_version.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace ferry::command {
namespace {

int status_of(const std::vector<std::string>& command) {
  constexpr int cannot_start = 127;
  const pid_t child = fork();
  if (child == 0) {
    become(command);
    say("cannot start " + command.front() + ": " + std::generic_category().message(errno));
    _exit(cannot_start);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                               : cannot_start;
}

}  // namespace

int check_every_route(const std::vector<std::string>& launcher, const std::vector<std::string>& options) {
  int worst = 0;
  for (const char* setting : {"FERRY_ROUTES=all", "FERRY_ROUTES=shared", "FERRY_ROUTES=none",
                              "FERRY_RANKS_PER_NODE=1", "FERRY_KERNEL_WAIT=1s"}) {
    std::vector<std::string> command = launcher;
    command.insert(command.end(), {"env", setting, "FERRY_WAIT_LIMIT=10s",
                                   std::filesystem::read_symlink("/proc/self/exe"), "doctor", "--exercise"});
    command.insert(command.end(), options.begin(), options.end());
    std::cout << "==== Ferry " FERRY_VERSION " with " << setting << '\n' << std::flush;
    worst = std::max(worst, status_of(command));
  }
  return worst;
}

}  // namespace ferry::command
