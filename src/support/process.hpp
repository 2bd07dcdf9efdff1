#pragma once
#include <chrono>
#include <csignal>
#include <string>
#include <vector>

#include "support/immovable.hpp"

namespace ferry {

// Empty if it is unset.
std::string environment_variable(const std::string& name);

// Runs a command, with no shell, and returns its standard output. Empty if it cannot be run.
// One that is silent for a minute is killed.
std::string output_of(const std::vector<std::string>& command);

// Appends what comes next from a descriptor to `text`, waiting for at most `patience`.
enum class Reading { more, ended, timed_out };
Reading read_more(int descriptor, std::string& text, std::chrono::milliseconds patience);

// Returns only on failure, with errno set.
void become(const std::vector<std::string>& command);

// Start a thread under this: signals are for the application's own threads.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace ferry
