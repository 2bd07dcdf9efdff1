#include "run.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "binding.hpp"
#include "detection.hpp"
#include "files.hpp"
#include "installation.hpp"
#include "launcher.hpp"
#include "libraries.hpp"
#include "obstacles.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "switches.hpp"

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

constexpr int cannot_set_up = 125, cannot_execute = 126, not_found = 127;

std::string choose_abi(const RunOptions& options, const Detected& detected) {
  if (!options.mpi.empty()) return options.mpi;
  if (!detected.abi.empty()) return detected.abi;
  std::vector<std::string> built{"openmpi", "mpich", "standard"};
  std::erase_if(built, [](const std::string& abi) { return !exists(library_for(abi)); });
  // Any launcher may go with the standard ABI.
  if (built.size() == 1 && built[0] == "standard") return built[0];
  if (std::string abi = launcher_abi(); !abi.empty()) return abi;
  if (built.size() <= 1) return built.empty() ? "mpich" : built[0];
  std::string choices;
  for (const std::string& abi : built) choices += (choices.empty() ? "--mpi " : " or --mpi ") + abi;
  throw std::runtime_error("cannot tell which MPI " + options.command[0] + " uses; say " + choices);
}

// An MPI's own launcher says more than a guess at what a wrapper will start. srun may serve any MPI.
Detected behind_wrapper(const RunOptions& options, const fs::path& wrapper, const Detected& own) {
  if (!options.mpi.empty() || (!launcher_abi().empty() && !started_by_srun())) return own;
  Detected wrapped = inspect_wrapped(wrapper, std::span(options.command).subspan(1));
  wrapped.sanitizer = own.sanitizer;  // it would check the wrapper too
  return wrapped;
}

// Outside a launcher: that of the mpiexec on PATH.
std::string default_abi() {
  if (std::string abi = abi_of_mpiexec(); !abi.empty()) return abi;
  return exists(library_for("openmpi")) ? "openmpi" : "mpich";
}

void append(const char* variable, const std::string& item) {
  const std::string before = environment_variable(variable);
  if (!item.empty()) setenv(variable, (before.empty() ? item : before + ":" + item).c_str(), 1);
}

// The loader splits LD_PRELOAD at spaces, so a library in such a folder goes in by its bare name.
void preload(const fs::path& library) {
  if (library.string().find(':') != std::string::npos)
    throw std::runtime_error("cannot preload a path with a colon: " + library.string());
  if (library.string().find(' ') == std::string::npos) return append("LD_PRELOAD", library);
  const std::string later = environment_variable("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH", library.parent_path().c_str(), 1);
  append("LD_LIBRARY_PATH", later);
  append("LD_PRELOAD", library.filename());
}

// The program may change its working directory.
void ask_for_records(const RunOptions& options) {
  if (options.report)
    setenv("FERRY_REPORT", options.report->empty() ? "on" : fs::absolute(*options.report).c_str(), 1);
  if (!options.trace.empty()) setenv("FERRY_TRACE", fs::absolute(options.trace).c_str(), 1);
}

// A program that loads MPI later would load it where Ferry cannot see it.
fs::path mpi_to_preload(const RunOptions& options, const Detected& detected, const std::string& abi) {
  if (!options.mpi_library.empty() || detected.linked) return options.mpi_library;
  if (detected.abi == abi && !detected.mpi.empty()) return detected.mpi;
  // Ferry's library names Open MPI itself, and a wrapper script's program may bring its own.
  return abi == "openmpi" && !libraries_of(library_for(abi)).mpi.empty() ? "" : find_mpi(abi);
}

// The machine's own GPUs have no say.
void preload_simulator(const Detected& detected) {
  const bool is_hip =
      settings().gpu == Toolkit::automatic ? detected.links_hip : settings().gpu == Toolkit::hip;
  setenv("FERRY_GPU", is_hip ? "hip" : "cuda", 1);
  preload(library_folder() / "ferry-simulator" / "libcuda.so.1");
  if (is_hip) preload(library_folder() / "ferry-simulator" / "libamdhip64.so.6");
}

// What the user has preloaded. An MPI among it must come behind Ferry, which it would hide.
struct Preloaded {
  std::vector<std::string> mpis, others;
};

Preloaded take_preloaded(const std::string& abi) {
  Preloaded preloaded;
  std::string list = environment_variable("LD_PRELOAD");
  std::ranges::replace(list, ' ', ':');
  for (const std::string& library : split(list, ':')) {
    // In PyPI's packages that name is a copy, and no link to one with a version.
    const bool is_mpi = abi_of_library(library) == abi || fs::path(library).filename() == "libmpi.so";
    (is_mpi ? preloaded.mpis : preloaded.others).push_back(library);
  }
  unsetenv("LD_PRELOAD");
  return preloaded;
}

void prepare_environment(const RunOptions& options, const Detected& detected) {
  const std::string abi = choose_abi(options, detected);
  require_library(abi, options.command[0]);
  // What was preloaded already stays ahead of Ferry, but behind a sanitizer, which insists on being first.
  const Preloaded earlier = take_preloaded(abi);
  preload(detected.sanitizer);
  append("LD_PRELOAD", join(earlier.others, ":"));
  if (options.simulate) preload_simulator(detected);
  if (options.bind_gpu) bind_gpu();
  // Neither NCCL nor a GPU-aware MPI can run on the simulator.
  for (const char* setting : {"FERRY_NCCL", "FERRY_NATIVE"}) {
    if (options.simulate) setenv(setting, "off", 0);
  }
  for (const Switch& each : default_switches()) setenv(each.name, each.value, 0);
  ask_for_records(options);
  preload(library_for(abi));
  if (detected.links_unversioned_ferry) preload(unversioned_alias_for(abi));
  append("LD_PRELOAD", join(earlier.mpis, ":"));
  const fs::path mpi =
      earlier.mpis.empty() ? mpi_to_preload(options, detected, abi) : fs::path(earlier.mpis[0]);
  if (earlier.mpis.empty()) preload(mpi);
  if (detected.abi == abi) preload(alias_for(detected.soname, mpi));
}

// A tool was linked to the build's MPI, but should run on the job's. Empty if the loader knows best.
fs::path mpi_for_tool(const fs::path& tool, const std::string& abi) {
  const fs::path linked = libraries_of(tool).mpi;
  if (linked.empty()) return find_mpi(abi);
  for (const std::string& folder : split(environment_variable("LD_LIBRARY_PATH"), ':')) {
    if (fs::path(folder) / linked.filename() == linked) return {};
  }
  return abi == "standard" ? "" : mpi_beside_launcher(abi);
}

}  // namespace

int run(RunOptions options) {
  const auto program = find_program(options.command[0]);
  if (!program) {
    say(options.command[0] + ": no such program");
    return not_found;
  }
  try {
    const Detected detected = inspect(*program);
    if (const std::string why = why_ferry_cannot_serve(*program, detected); !why.empty()) say(why);
    prepare_environment(options,
                        detected.abi.empty() ? behind_wrapper(options, *program, detected) : detected);
  } catch (const std::exception& error) {
    say(error.what());
    return exists(*program) ? cannot_set_up : not_found;
  }
  if (program->parent_path() == ".") options.command[0] = *program;
  become(options.command);
  const int cause = errno;
  say(options.command[0] + ": " + std::generic_category().message(cause));
  return cause == ENOENT ? not_found : cannot_execute;
}

int run_tool(RunOptions options) {
  const std::string name = options.command[0];
  if (options.mpi.empty()) options.mpi = launcher_abi();
  if (options.mpi.empty()) options.mpi = default_abi();
  const fs::path program = tool_for(name, options.mpi);
  if (!exists(program)) {
    say("ferry " + name + " was not built for " + options.mpi +
        "; install that MPI's development files and build Ferry again");
    return cannot_set_up;
  }
  options.command[0] = program;
  if (options.mpi_library.empty()) options.mpi_library = mpi_for_tool(program, options.mpi);
  return run(std::move(options));
}

int run_doctor(RunOptions options, const std::string& program) {
  const auto file = program.empty() ? std::nullopt : find_program(program);
  if (!program.empty() && !(file && exists(*file))) {
    say(program + ": no such program");
    return not_found;
  }
  const Detected detected = file ? inspect(*file) : Detected{};
  // Under the wrong launcher the doctor must still start, to say so.
  const bool can_start = launcher_abi().empty() || detected.abi == "standard";
  if (options.mpi.empty())
    options.mpi = can_start && exists(tool_for("doctor", detected.abi)) ? detected.abi : launcher_abi();
  if (options.mpi.empty()) options.mpi = default_abi();
  if (detected.abi == options.mpi) options.mpi_library = detected.mpi;
  return run_tool(std::move(options));
}

}  // namespace ferry::command
