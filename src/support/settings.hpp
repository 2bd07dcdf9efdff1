#pragma once
#include <chrono>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "support/numbers.hpp"

namespace ferry {

enum class Choice { off, automatic, on };
enum class Followed { default_stream, per_thread, none };

enum class Toolkit { automatic, cuda, hip };

// The FERRY_* variables, with their defaults. docs/settings.md explains each.
struct Settings {
  Toolkit gpu = Toolkit::automatic;
  bool log_routes = false;
  bool report = false;
  std::string report_file, trace_file, config_file;
  Followed stream = Followed::default_stream;
  bool allow_self = true;
  bool allow_mailbox = true;
  bool allow_ipc = true;
  bool allow_shared = true;
  std::size_t eager_limit = 8 * KiB;
  std::size_t mailbox_limit = 512 * KiB;
  std::size_t ipc_threshold = 8 * KiB;
  std::size_t ipc_threshold_same_gpu = 2 * MiB;
  std::size_t pinned_threshold = 256 * KiB;
  std::size_t collective_threshold = 8 * KiB;
  Choice nccl = Choice::automatic;
  Choice native = Choice::automatic;
  std::size_t nccl_threshold = 4 * MiB;
  std::size_t native_threshold = 0;  // see compat::suits_gpu_aware_mpi
  std::size_t chunk_size = 2 * MiB;
  std::size_t pinned_pool = 256 * MiB;
  std::size_t device_pool = 256 * MiB;
  std::chrono::nanoseconds kernel_wait = std::chrono::microseconds(200);  // 0 on AMD GPUs
  std::chrono::nanoseconds wait_limit{0}, wait_warning{0};
  bool helper_thread = true;
  bool async_progress = false;
  std::size_t ranks_per_node = 0;
  std::size_t sim_devices = 2;
  bool sim_mps = false, sim_peer_access = true;
  std::string sim_fail;

  // The variables that have a valid value in the environment.
  std::set<std::string> given;
  // One sentence for each variable that was ignored.
  std::vector<std::string> complaints;
};

// Reads NAME=VALUE entries. A bad one leaves the default in place and adds a complaint.
Settings read_settings(std::span<const std::string> environment);

// Both values are in a form that the variable takes.
struct SettingText {
  std::string name, default_value, value, takes, help;
  bool tunable;
};
std::vector<SettingText> describe_settings(const Settings& current);

// This process's settings, read on first use.
const Settings& settings();

// Empty if a configuration file may have this line. The settings that can be tuned choose among routes, and
// nothing is built on their values.
std::string why_not_tunable(const std::string& name, const std::string& value);

// Changes those of this process's settings that NAME=VALUE entries name and that can be tuned. No message may
// be in flight.
enum class Precedence { below_variables, above_variables };
void tune_settings(std::span<const std::string> entries, Precedence precedence);

}  // namespace ferry
