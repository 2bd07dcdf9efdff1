#pragma once
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ferry {

// Empty if it is unset.
std::string environment_variable(const std::string& name);

// The file that the shell would run for this name.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Runs a command, with no shell, and returns its standard output. Empty if it cannot be run.
std::string output_of(const std::vector<std::string>& command);

// Returns only on failure, with errno set.
void become(const std::vector<std::string>& command);

// Start a thread under this: signals are for the application's own threads.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace ferry
