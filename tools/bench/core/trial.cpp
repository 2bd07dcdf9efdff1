#include "trial.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "child.hpp"

namespace ferry::bench {
namespace {

constexpr int most_members = 4;
constexpr std::chrono::seconds time_to_start{15}, time_to_pass{60};

// The file that has PMPI_Init.
std::string mpi_library() {
  Dl_info mpi{};
  return dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init"), &mpi) == 0 ? "" : mpi.dli_fname;
}

// To spawn, Open MPI 5 looks for its daemon on PATH.
std::string mpi_programs() {
  const std::string library = mpi_library();
  return library.substr(0, library.rfind('/') + 1) + "../bin";
}

// Ferry defines the plain names too, so those are sought in the MPI's own library.
void* bare_function(const std::string& name) {
  if (void* const profiled = dlsym(RTLD_DEFAULT, ("P" + name).c_str())) return profiled;
  void* const library = dlopen(mpi_library().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : dlsym(library, name.c_str());
}

// An MPI that cannot be asked gets its trial.
bool denies_gpu_support() {
  // In MPICH 3.4, the other query fails an assertion.
  if (const auto by_type = reinterpret_cast<int (*)(int, int*)>(bare_function("MPIX_GPU_query_support"))) {
    constexpr int cuda = 0;
    int is_supported = 0;
    return by_type(cuda, &is_supported) == 0 && is_supported != 1;
  }
  const auto query = reinterpret_cast<int (*)()>(bare_function("MPIX_Query_cuda_support"));
  return query != nullptr && query() != 1;
}

}  // namespace

std::string why_bare_mpi_cannot(const Options& options, int ranks) {
  if (denies_gpu_support()) return "the MPI says that it takes no GPU buffers";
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
    if (members == 1 || needs_peers)
      return "the MPI would not start a trial outside its launcher; --trust-mpi does without one";
  }
}

}  // namespace ferry::bench
