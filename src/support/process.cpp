#include "support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

namespace ferry {
namespace {

std::vector<char*> argument_vector(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

}  // namespace

std::string environment_variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

std::string output_of(const std::vector<std::string>& command) {
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int failed =
      posix_spawnp(&child, command[0].c_str(), &actions, nullptr, argument_vector(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(pipe_ends[1]);
  std::string output;
  Reading reading = Reading::more;
  while (reading == Reading::more) reading = read_more(pipe_ends[0], output, std::chrono::minutes(1));
  close(pipe_ends[0]);
  if (failed == 0 && reading == Reading::timed_out) kill(child, SIGKILL);
  if (failed == 0) waitpid(child, nullptr, 0);
  return output;
}

Reading read_more(int descriptor, std::string& text, std::chrono::milliseconds patience) {
  pollfd wanted{descriptor, POLLIN, 0};
  const int ready = patience.count() > 0 ? poll(&wanted, 1, static_cast<int>(patience.count())) : 0;
  if (ready == 0) return Reading::timed_out;
  std::array<char, 4096> part{};
  const ssize_t got = ready < 0 ? -1 : read(descriptor, part.data(), part.size());
  if (got > 0) text.append(part.data(), static_cast<std::size_t>(got));
  return got > 0 || (got < 0 && errno == EINTR) ? Reading::more : Reading::ended;
}

void become(const std::vector<std::string>& command) {
  execvp(command[0].c_str(), argument_vector(command).data());
}

}  // namespace ferry
