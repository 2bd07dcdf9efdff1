// Whether the host MPI takes GPU buffers by itself, and why not.
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "checks.hpp"
#include "compat/gpu_claim.hpp"
#include "compat/loaded.hpp"
#include "compat/ucx.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::doctor {
namespace {

bool mentions(const std::string& text, std::string_view word) {
  return normalized(text).find(word) != std::string::npos;
}

bool claims_gpu_support() { return compat::host_mpi_claims_gpu_support().value_or(false); }

std::optional<bool> open_mpi_flag(const char* name) {
  const auto* const flag = static_cast<const bool*>(dlsym(RTLD_DEFAULT, name));
  return flag == nullptr ? std::nullopt : std::optional(*flag);
}

// An MPICH that is switched off claims nothing, so its build has to tell.
bool built_with_cuda(const std::string& version) {
  if (claims_gpu_support() || open_mpi_flag("opal_built_with_cuda_support").value_or(false)) return true;
  const bool configured = (mentions(version, "--with-cuda") && !mentions(version, "--with-cuda=no")) ||
                          mentions(version, "--enable-cuda");
  return configured || mentions(version, "cray mpich") || compat::symbol_in_host_mpi("cudaMalloc") != nullptr;
}

bool ucx_tls_allows_cuda() {
  const std::string transports = normalized(environment_variable("UCX_TLS"));
  const bool names_cuda = std::ranges::any_of(words_of(transports), [](const std::string& word) {
    return word.ends_with("cuda") || word.ends_with("cuda_copy");
  });
  return transports.starts_with('^') ? !names_cuda : names_cuda || transports.empty() || transports == "all";
}

void add_if_off(std::vector<compat::Obstacle>& switches, const std::string& name, bool on_by_default,
                const char* also = "") {
  const std::string value = environment_variable(name);
  if (value.empty() ? on_by_default : parse_switch(value).value_or(true)) return;
  switches.push_back({value.empty() ? name + " is not set" : name + "=" + value,
                      fmt::format("Set {}=1 on every rank{}.", name, also)});
}

std::vector<compat::Obstacle> switches_that_are_off(const std::string& version) {
  std::vector<compat::Obstacle> switches;
  if (mentions(version, "cray mpich")) {
    add_if_off(switches, "MPICH_GPU_SUPPORT_ENABLED", false, ", and link the program with libmpi_gtl_cuda");
  } else if (mentions(version, "mvapich2")) {
    add_if_off(switches, "MV2_USE_CUDA", false);
  } else if (mentions(version, "mvapich") || mentions(version, "mpich")) {
    for (const char* name : {"MPIR_CVAR_ENABLE_GPU", "MPICH_ENABLE_GPU"}) add_if_off(switches, name, true);
    // Its default differs between releases.
    if (mentions(version, "mvapich")) add_if_off(switches, "MVP_ENABLE_GPU", claims_gpu_support());
  } else if (!open_mpi_flag("opal_cuda_support").value_or(true)) {
    switches.push_back({"opal_cuda_support is false",
                        "Give mpiexec --mca opal_cuda_support 1, or set OMPI_MCA_opal_cuda_support=1."});
  }
  if (compat::is_loaded(compat::ucx_library) && !ucx_tls_allows_cuda()) {
    switches.push_back({"UCX_TLS=" + environment_variable("UCX_TLS") + " leaves out cuda_copy",
                        "Allow cuda_copy and cuda_ipc in UCX_TLS, or unset it."});
  }
  if (switches.empty() && claims_gpu_support()) {
    if (const auto obstacle = compat::obstacle_to_claim(version)) switches.push_back(*obstacle);
  }
  return switches;
}

constexpr const char* no_obstacle = " That is no obstacle under Ferry, which gives it host memory.";

// For an MPI that failed its trial with no switch to blame.
Finding unexplained_failure() {
  const bool lacks_module =
      compat::is_loaded(compat::ucx_library) && !compat::is_loaded(compat::ucx_cuda_module);
  if (claims_gpu_support() && settings().native == Choice::automatic) {
    return {
        Severity::warning, "mpi-false-claim",
        "This MPI claims to take GPU buffers, but failed when tried. Ferry believes the claim between nodes.",
        "Set FERRY_NATIVE=off."};
  }
  return {Severity::note, "mpi-gpu-broken",
          fmt::format("This MPI has CUDA support, but failed when tried{}.{}",
                      lacks_module ? "; UCX has not loaded its CUDA module" : "", no_obstacle),
          "Run programs with `ferry run`, or check that the MPI and its transports can load their CUDA "
          "libraries."};
}

}  // namespace

std::string mpi_library() {
  std::error_code missing;
  return std::filesystem::canonical(compat::host_mpi_library(), missing);
}

// The first line, up to a comma: "Open MPI v4.1.4, package..." or "MPICH Version:\t4.0.2".
std::string mpi_name(const std::string& version) {
  std::string line = version.substr(0, version.find_first_of(",\n"));
  for (char& c : line) c = c == '\t' || c == ':' ? ' ' : c;
  auto words = split(line, ' ');
  std::erase(words, "Version");
  return join(words, " ");
}

void check_gpu_support(const std::string& version, const Trial& trial, Findings& findings) {
  const bool failed = trial.tried() && !trial.works();
  if (failed && settings().native == Choice::on) {
    findings.push_back({Severity::fault, "native-forced",
                        "FERRY_NATIVE=on hands GPU buffers to an MPI that cannot take them, between nodes.",
                        "Unset FERRY_NATIVE."});
  }
  if (!built_with_cuda(version)) {
    if (trial.works()) return;  // UCX or libfabric may do it all
    findings.push_back({Severity::note, "mpi-without-cuda",
                        fmt::format("This MPI was built without CUDA.{}", no_obstacle),
                        "Run programs with `ferry run`."});
    return;
  }
  const std::vector<compat::Obstacle> switches = switches_that_are_off(version);
  for (const compat::Obstacle& off : switches) {
    findings.push_back(
        {Severity::note, "mpi-gpu-off",
         fmt::format(
             "This MPI has CUDA support, but {}.{}", off.state,
             trial.works() ? " It passed the trial all the same, but may fail on other paths." : no_obstacle),
         off.remedy + " Ferry can then leave transfers between nodes to it."});
  }
  if (failed && switches.empty()) findings.push_back(unexplained_failure());
}

}  // namespace ferry::doctor
