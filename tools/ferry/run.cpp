#include "run.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "binding.hpp"
#include "detection.hpp"
#include "launcher.hpp"
#include "support/log.hpp"
#include "support/process.hpp"

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

constexpr int cannot_set_up = 125, cannot_execute = 126, not_found = 127;

fs::path library_folder() { return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib"; }

fs::path library_for(const std::string& abi) { return library_folder() / ("libferry-" + abi + ".so"); }

fs::path tool_for(const std::string& name, const std::string& abi) {
  return library_folder() / "ferry" / (name + "-" + abi);
}

// That ABI goes by several file names, so the loader would not find another maker's library by itself.
fs::path mpich_beside(const fs::path& launcher) {
  if (!launcher.filename().string().starts_with("hydra") && launcher.extension() != ".hydra") return {};
  for (const char* name :
       {"lib/libmpi.so.12", "lib64/libmpi.so.12", "lib/libmpi.so.0", "lib64/libmpi.so.0"}) {
    fs::path library = launcher.parent_path().parent_path() / name;
    if (access(library.c_str(), R_OK) == 0) return library;
  }
  return {};
}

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

// Each application has a switch of its own. MPICH_GPU_SUPPORT_ENABLED is the MPI's, and aborts some.
void tell_applications() {
  for (const char* name : {"SLATE_GPU_AWARE_MPI", "MPI4JAX_USE_CUDA_MPI", "GMX_FORCE_GPU_AWARE_MPI",
                           "TPETRA_ASSUME_GPU_AWARE_MPI"})
    setenv(name, "1", 0);
  setenv("JULIA_MPI_HAS_CUDA", "true", 0);
}

// The program may change its working directory.
void ask_for_records(const RunOptions& options) {
  if (options.report)
    setenv("FERRY_REPORT", options.report->empty() ? "on" : fs::absolute(*options.report).c_str(), 1);
  if (!options.trace.empty()) setenv("FERRY_TRACE", fs::absolute(options.trace).c_str(), 1);
}

void prepare_environment(const RunOptions& options, const Detected& detected) {
  const std::string abi = choose_abi(options, detected);
  if (!exists(library_for(abi))) {
    throw std::runtime_error(options.command[0] + " uses " + abi + ", but " + library_for(abi).string() +
                             " is missing; install that MPI's development files and build Ferry again");
  }
  // What was preloaded already stays ahead of Ferry, but behind a sanitizer, which insists on being first.
  const std::string earlier = environment_variable("LD_PRELOAD");
  unsetenv("LD_PRELOAD");
  preload(detected.sanitizer);
  append("LD_PRELOAD", earlier);
  if (options.simulate) preload(library_folder() / "ferry-simulator" / "libcuda.so.1");
  if (options.bind_gpu) bind_gpu();
  // UCX would go on taking an address for GPU memory after a reset has given it back to the host.
  setenv("UCX_MEMTYPE_CACHE", "n", 0);
  // Neither NCCL nor a GPU-aware MPI can run on the simulator.
  for (const char* setting : {"FERRY_NCCL", "FERRY_NATIVE"}) {
    if (options.simulate) setenv(setting, "off", 0);
  }
  tell_applications();
  ask_for_records(options);
  preload(library_for(abi));
  preload(options.mpi_library);
  if (detected.linked) return;
  // A program that loads MPI later would load it where Ferry cannot see it.
  if (detected.abi == abi && !detected.mpi.empty()) {
    preload(detected.mpi);
  } else if (abi == "mpich" && access(FERRY_MPICH_LIBRARY, R_OK) == 0) {
    preload(FERRY_MPICH_LIBRARY);
  } else if (abi == "standard" && access(FERRY_STANDARD_LIBRARY, R_OK) == 0) {
    preload(FERRY_STANDARD_LIBRARY);
  }
}

}  // namespace

int run(RunOptions options) {
  const auto program = find_program(options.command[0]);
  if (!program) {
    say(options.command[0] + ": no such program");
    return not_found;
  }
  try {
    prepare_environment(options, inspect(*program));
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
  if (detected.abi == options.mpi) {
    options.mpi_library = detected.mpi;
  } else if (options.mpi == "mpich") {
    options.mpi_library = mpich_beside(launcher_program());
  }
  return run_tool(std::move(options));
}

}  // namespace ferry::command
