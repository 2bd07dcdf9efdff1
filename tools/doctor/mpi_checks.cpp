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
#include "support/vendor.hpp"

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
bool built_for_gpus(const std::string& version) {
  const std::string platform = vendor().platform;
  if (claims_gpu_support() ||
      open_mpi_flag(("opal_built_with_" + platform + "_support").c_str()).value_or(false))
    return true;
  const std::string toolkit = normalized(vendor().toolkit);
  const bool configured =
      (mentions(version, "--with-" + toolkit) && !mentions(version, "--with-" + toolkit + "=no")) ||
      mentions(version, "--enable-" + toolkit);
  return configured || mentions(version, "cray mpich") ||
         compat::symbol_in_host_mpi((toolkit + "Malloc").c_str()) != nullptr;
}

bool ucx_tls_allows_gpus() {
  const std::string transports = normalized(environment_variable("UCX_TLS")), platform = vendor().platform;
  const bool is_named = std::ranges::any_of(words_of(transports), [&](const std::string& word) {
    return word.ends_with(platform) || word.ends_with(platform + "_copy");
  });
  return transports.starts_with('^') ? !is_named : is_named || transports.empty() || transports == "all";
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
    add_if_off(switches, "MPICH_GPU_SUPPORT_ENABLED", false,
               vendor().is_hip ? ", and link the program with libmpi_gtl_hsa"
                               : ", and link the program with libmpi_gtl_cuda");
  } else if (mentions(version, "mvapich2")) {
    add_if_off(switches, vendor().mvapich2_switch, false);
  } else if (mentions(version, "mvapich") || mentions(version, "mpich")) {
    for (const char* name : {"MPIR_CVAR_ENABLE_GPU", "MPICH_ENABLE_GPU"}) add_if_off(switches, name, true);
    // Its default differs between releases.
    if (mentions(version, "mvapich")) add_if_off(switches, "MVP_ENABLE_GPU", claims_gpu_support());
  } else if (!vendor().is_hip && !open_mpi_flag("opal_cuda_support").value_or(true)) {
    switches.push_back({"opal_cuda_support is false",
                        "Give mpiexec --mca opal_cuda_support 1, or set OMPI_MCA_opal_cuda_support=1."});
  }
  if (compat::is_loaded(compat::ucx_library) && !ucx_tls_allows_gpus()) {
    switches.push_back(
        {fmt::format("UCX_TLS={} leaves out {}_copy", environment_variable("UCX_TLS"), vendor().platform),
         fmt::format("Allow {0}_copy and {0}_ipc in UCX_TLS, or unset it.", vendor().platform)});
  }
  if (switches.empty() && claims_gpu_support()) {
    if (const auto obstacle = compat::obstacle_to_claim(version)) switches.push_back(*obstacle);
  }
  return switches;
}

constexpr const char* no_obstacle = " That is no obstacle under Ferry, which gives it host memory.";

// For an MPI that failed its trial with no switch to blame.
Finding unexplained_failure() {
  const bool lacks_module = compat::is_loaded(compat::ucx_library) && !compat::is_loaded(vendor().ucx_module);
  if (claims_gpu_support() && settings().native == Choice::automatic) {
    return {
        Severity::warning, "mpi-false-claim",
        "This MPI claims to take GPU buffers, but failed when tried. Ferry believes the claim between nodes.",
        "Set FERRY_NATIVE=off."};
  }
  return {Severity::note, "mpi-gpu-broken",
          fmt::format("This MPI has {} support, but failed when tried{}.{}", vendor().toolkit,
                      lacks_module ? fmt::format("; UCX has not loaded its {} module", vendor().toolkit) : "",
                      no_obstacle),
          fmt::format("Run programs with `ferry run`, or check that the MPI and its transports can load "
                      "their {} libraries.",
                      vendor().toolkit)};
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
  if (!built_for_gpus(version)) {
    if (trial.works()) return;  // UCX or libfabric may do it all
    findings.push_back({Severity::note, "mpi-without-cuda",
                        fmt::format("This MPI was built without {}.{}", vendor().toolkit, no_obstacle),
                        "Run programs with `ferry run`."});
    return;
  }
  const std::vector<compat::Obstacle> switches = switches_that_are_off(version);
  for (const compat::Obstacle& off : switches) {
    findings.push_back(
        {Severity::note, "mpi-gpu-off",
         fmt::format(
             "This MPI has {} support, but {}.{}", vendor().toolkit, off.state,
             trial.works() ? " It passed the trial all the same, but may fail on other paths." : no_obstacle),
         off.remedy + " Ferry can then leave transfers between nodes to it."});
  }
  if (failed && switches.empty()) findings.push_back(unexplained_failure());
}

}  // namespace ferry::doctor
