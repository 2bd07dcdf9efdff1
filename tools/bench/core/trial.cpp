#include "trial.hpp"

#include <algorithm>

#include "child.hpp"
#include "compat/gpu_claim.hpp"
#include "compat/loaded.hpp"

namespace ferry::bench {
namespace {

constexpr int most_members = 4;
constexpr std::chrono::seconds time_to_start{15}, time_to_pass{60};

// To spawn, Open MPI 5 looks for its daemon on PATH.
std::string mpi_programs() {
  const std::string library = compat::host_mpi_library();
  return library.substr(0, library.rfind('/') + 1) + "../bin";
}

}  // namespace

std::string why_bare_mpi_cannot(const Options& options, int ranks) {
  // An MPI that cannot be asked gets its trial.
  if (!compat::host_mpi_claims_gpu_support().value_or(true))
    return "the MPI says that it takes no GPU buffers";
  const Family family = options.test->family;
  // On one rank these are mere copies, which would prove nothing.
  const bool needs_peers =
      family == Family::collective || family == Family::one_sided || family == Family::step;
  for (int members = family == Family::pack ? 1 : std::min(ranks, most_members);; members = 1) {
    std::vector<std::string> arguments{"--trial-ranks", std::to_string(members)};
    arguments.insert(arguments.end(), options.arguments.begin(), options.arguments.end());
    Child child(arguments, mpi_programs());
    if (child.prints(trial_started, time_to_start)) {
      if (child.prints(trial_passed, time_to_pass)) return {};
      return child.has_ended() ? "in a trial of this test, the MPI crashed on GPU buffers or gave wrong data"
                               : "a trial of this test on GPU buffers did not end within a minute";
    }
    if (members == 1 || needs_peers) return trial_cannot_start;
  }
}

}  // namespace ferry::bench
