#pragma once
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "catalog.hpp"

namespace ferry::bench {

constexpr int failure_status = 1, misuse_status = 2;

// Each value is its letter on the command line.
enum class Memory : char { host = 'H', device = 'D', managed = 'M' };

struct Placement {
  Memory first = Memory::device, second = Memory::device;
  bool uses_gpu() const { return first != Memory::host || second != Memory::host; }
};

// The part that this process plays in a trial of the bare MPI; see trial.hpp.
enum class TrialRole { none, starter, member };

struct Options {
  const Test* test = nullptr;
  Placement placement;
  bool placement_given = false;
  std::vector<std::size_t> sizes;  // rising, and not empty
  std::optional<int> iterations, warmup;
  double seconds_per_size = 0.05;
  int window = 1;  // messages in flight
  bool buffer_per_message = false;
  std::size_t block_bytes = 8, stride_bytes = 0;
  bool validate = false, full = false, compare = false, trust_mpi = false, progress = false;
  std::string json_file, plot_file;
  std::vector<std::string> arguments;  // as given, for a trial to repeat
  TrialRole trial = TrialRole::none;
  int trial_ranks = 0;
  std::string trial_pipe;  // from a member to its starter
};

// By the launcher's word, since MPI need not have started.
bool is_first_process();

// The options, or else the exit status, after help or a complaint from the launcher's first process.
std::variant<Options, int> parse_command_line(int count, char** words);

}  // namespace ferry::bench
