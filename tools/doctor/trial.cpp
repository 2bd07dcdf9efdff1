#include "trial.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "child.hpp"
#include "support/text.hpp"
#include "transfers.hpp"

namespace ferry::doctor {
namespace {

// The trial's own lines start with this, among whatever the MPI prints.
constexpr std::string_view mark = "ferry-trial:";

// Whether a variable would make MPI_Init look for the job that this process is no part of. Parameters
// that choose transports or GPU support stay, as do those that say where the MPI is installed.
bool ties_to_job(std::string_view name) {
  const auto starts = [&](std::initializer_list<std::string_view> list) {
    return std::ranges::any_of(list, [&](std::string_view start) { return name.starts_with(start); });
  };
  if (name.starts_with("OMPI_MCA_")) {
    name.remove_prefix(std::string_view("OMPI_MCA_").size());
    return starts({"ess", "orte_", "pmix", "num_procs", "initial_wdir", "shmem_RUNTIME"});
  }
  if (starts({"PMIX_MCA_", "PRTE_MCA_"}) || name.ends_with("PREFIX")) return false;
  return starts({"OMPI_", "ORTE_", "PRTE_", "PMI_", "PMI2_", "PMIX_", "HYDI_", "HYDRA_", "MPI_LOCAL",
                 "MPIRUN_", "MPISPAWN_", "MV2_COMM_WORLD_", "MVP_COMM_WORLD_", "SLURM_", "PALS_", "ALPS_",
                 "FLUX_", "JSM_"});
}

void leave_job_and_ferry() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry)
    names.emplace_back(*entry, std::strcspn(*entry, "="));
  for (const std::string& name : names) {
    if (ties_to_job(name)) unsetenv(name.c_str());
  }
  std::string preload = environment_variable("LD_PRELOAD");
  std::ranges::replace(preload, ' ', ':');
  auto libraries = split(preload, ':');
  std::erase_if(libraries, [](const std::filesystem::path& library) {
    return library.filename().string().starts_with("libferry-");
  });
  setenv("LD_PRELOAD", join(libraries, ":").c_str(), 1);
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);  // Open MPI 4 would start a daemon
}

int become_trial(int descriptor, const std::string& scratch) {
  leave_job_and_ferry();
  if (!scratch.empty()) setenv("TMPDIR", scratch.c_str(), 1);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(descriptor, STDOUT_FILENO);
  dup2(descriptor, STDERR_FILENO);
  become({std::filesystem::read_symlink("/proc/self/exe"), trial_mode});
  return 1;
}

// For the session files that a crashed MPI leaves. Empty if it cannot be made.
std::string make_scratch_folder() {
  std::error_code missing;
  std::string path = std::filesystem::temp_directory_path(missing) / "ferry-XXXXXX";
  return !missing && mkdtemp(path.data()) != nullptr ? path : "";
}

Trial judge_trial(const std::string& output, bool timed_out, const std::string& ending) {
  const auto at = output.rfind(mark);
  const std::string last = at == std::string::npos
                               ? ""
                               : output.substr(at + mark.size(), output.find('\n', at) - at - mark.size());
  if (last == "right") return {"works", "without Ferry, it moved GPU buffers from a process to itself"};
  if (last == "wrong") return {"fails", "without Ferry, it delivered wrong data"};
  if (last == "fault")
    return {"crashes", "without Ferry, it crashed on a GPU buffer (invalid memory access)"};
  if (last.starts_with("error "))
    return {"fails", "without Ferry, it refused a GPU buffer: " + last.substr(6)};
  if (last.starts_with("unable ")) return {"not-tried", last.substr(7)};
  if (last != "sending")
    return {"not-tried", fmt::format("it does not start without a launcher ({})",
                                     timed_out ? "no answer in time" : ending)};
  if (timed_out) return {"hangs", "without Ferry, it hung on a GPU buffer"};
  return {"crashes", fmt::format("without Ferry, it crashed on a GPU buffer ({})", ending)};
}

void tell(const std::string& word) { write_all(STDOUT_FILENO, fmt::format("\n{}{}\n", mark, word)); }

// In place of the MPI's handlers, which may wait for a debugger, and of the system's crash reporter.
void tell_fault(int) {
  write_all(STDOUT_FILENO, mark);
  write_all(STDOUT_FILENO, "fault\n");
  _exit(1);
}

std::string send_gpu_buffers(Mpi& mpi) {
  for (const int bytes : probe_sizes) {
    const std::string data = pattern(bytes);
    const gpu::DeviceBytes out(data);
    const gpu::DeviceBytes in(std::string(data.size(), '\0'));
    tell("sending");
    try {
      mpi.send_directly(out.pointer(), in.pointer(), bytes);
      if (in.download() != data) return "wrong";
    } catch (const std::exception& error) {
      return std::string("error ") + error.what();
    }
  }
  return "right";
}

}  // namespace

Trial run_trial(std::chrono::seconds limit) {
  const std::string scratch = make_scratch_folder();
  Child child([&](int descriptor) { return become_trial(descriptor, scratch); });
  const auto deadline = std::chrono::steady_clock::now() + limit;
  Reading reading = Reading::more;
  while (reading == Reading::more) reading = child.listen(deadline);
  const std::string ending = child.end();
  std::error_code ignored;
  if (!scratch.empty()) std::filesystem::remove_all(scratch, ignored);
  return judge_trial(child.heard(), reading == Reading::timed_out, ending);
}

int be_trial(Mpi& mpi) {
  try {
    gpu::use_first_device();  // a GPU-aware MPI looks for the context as it starts
    mpi.start();
    for (const int signal : {SIGSEGV, SIGBUS}) std::signal(signal, tell_fault);
    tell(send_gpu_buffers(mpi));
  } catch (const std::exception& error) {
    tell(std::string("unable ") + error.what());
    return 1;
  }
  // The verdict stands, whatever happens in shutting down.
  for (const int signal : {SIGSEGV, SIGBUS}) std::signal(signal, _exit);
  mpi.stop();
  return 0;
}

}  // namespace ferry::doctor
