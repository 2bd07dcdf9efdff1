// Whether programs, the launcher and the doctor itself go by the same MPI.
#include <fmt/format.h>

#include "checks.hpp"
#include "detection.hpp"
#include "files.hpp"
#include "launcher.hpp"
#include "support/process.hpp"

namespace ferry::doctor {
namespace {

// The loader would count what is preloaded, and what that needs, among every program's libraries.
class WithoutPreload {
 public:
  WithoutPreload() { unsetenv("LD_PRELOAD"); }
  WithoutPreload(const WithoutPreload&) = delete;
  WithoutPreload& operator=(const WithoutPreload&) = delete;
  ~WithoutPreload() { setenv("LD_PRELOAD", before_.c_str(), 1); }

 private:
  std::string before_ = environment_variable("LD_PRELOAD");
};

struct Launcher {
  std::filesystem::path program = command::launcher_program();
  // Slurm's and other launchers that are no MPI's own can start any of them.
  std::string abi = program.empty()            ? ""
                    : command::launched_size() ? command::launcher_abi()
                                               : command::abi_of_mpiexec();

  bool is_installed_with(const std::string& library) const {
    std::error_code missing;
    const std::string path = std::filesystem::canonical(library, missing);
    return path.starts_with((program.parent_path().parent_path() / "lib").string());
  }
};

void check_user(const std::string& who, const command::Detected& mpi, Severity severity,
                const Launcher& launcher, Findings& findings) {
  if (mpi.abi.empty()) return;
  if (mpi.mpi.empty()) {
    findings.push_back(
        {severity, "mpi-not-found",
         fmt::format("{} needs an MPI library ({} ABI) that the loader cannot find.", who, mpi.abi),
         "Add that MPI's lib folder to LD_LIBRARY_PATH on every node."});
  }
  if (launcher.abi.empty() || mpi.abi == "standard") return;
  const std::string remedy =
      "Use the mpiexec that came with that library, or build against the launcher's MPI.";
  if (mpi.abi != launcher.abi) {
    findings.push_back({severity, "mpi-mismatch",
                        fmt::format("{} is linked to {} {}, but the launcher {} is of {}. Each process would "
                                    "be rank 0 of a job of its own, or fail in MPI_Init.",
                                    who, mpi.abi, mpi.mpi, launcher.program.string(), launcher.abi),
                        remedy});
  } else if (!mpi.mpi.empty() && !launcher.is_installed_with(mpi.mpi)) {
    findings.push_back({Severity::warning, "mpi-other-install",
                        fmt::format("{} loads {}, which is not of the same installation as the launcher {}.",
                                    who, mpi.mpi, launcher.program.string()),
                        remedy + " LD_LIBRARY_PATH may be what picks the library."});
  }
}

}  // namespace

void check_linking(const std::string& program, const std::string& abi, Findings& findings) {
  const WithoutPreload plain;
  const Launcher launcher;
  const auto file = find_program(program.empty() ? "python3" : program);
  const command::Detected detected = file ? command::inspect(*file) : command::Detected{};
  const std::string who = detected.linked ? program : "The mpi4py of " + file.value_or("").string();
  check_user(who, detected, program.empty() ? Severity::warning : Severity::fault, launcher, findings);
  if (!program.empty() && detected.abi.empty()) {
    findings.push_back(
        {Severity::warning, "program-without-mpi",
         program + " links no shared MPI library, and has no mpi4py.",
         "If it is a wrapper, name the program that it starts. Ferry cannot serve a statically linked MPI."});
  }
  if (program.empty() && abi == launcher.abi)
    check_user("A program without a run path", {abi, mpi_library(), true, ""}, Severity::warning, launcher,
               findings);
}

void check_job_size(const Place& place, Findings& findings) {
  const std::size_t launched = command::launched_size().value_or(1);
  if (place.size > 1 || launched <= 1) return;
  findings.push_back(
      {Severity::fault, "mpi-mismatch",
       fmt::format("The launcher started {} ranks, but MPI sees a job of one.", launched),
       "Use the mpiexec that came with this MPI. With srun, choose the --mpi that it supports."});
}

}  // namespace ferry::doctor
