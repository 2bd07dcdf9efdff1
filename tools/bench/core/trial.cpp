#include "trial.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "child.hpp"

namespace ferry::bench {
namespace {

constexpr int most_members = 4;
constexpr std::chrono::seconds time_to_start{15}, time_to_pass{60};

// Ferry defines the plain names too, so those are sought in the library that has PMPI_Init.
void* bare_function(const std::string& name) {
  if (void* const profiled = dlsym(RTLD_DEFAULT, ("P" + name).c_str())) return profiled;
  Dl_info mpi{};
  if (dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init"), &mpi) == 0) return nullptr;
  void* const library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : dlsym(library, name.c_str());
}

// An MPI that cannot be asked gets its trial.
bool denies_gpu_support() {
  const auto query = reinterpret_cast<int (*)()>(bare_function("MPIX_Query_cuda_support"));
  return query != nullptr && query() != 1;
}

}  // namespace

std::string why_bare_mpi_cannot(const Options& options, int ranks) {
  if (denies_gpu_support()) return "the MPI says that it takes no GPU buffers";
  for (int members = std::min(ranks, most_members);; members = 1) {
    std::vector<std::string> arguments{"--trial-ranks", std::to_string(members)};
    arguments.insert(arguments.end(), options.arguments.begin(), options.arguments.end());
    Child child(arguments);
    if (child.prints(trial_started, time_to_start)) {
      if (child.prints(trial_passed, time_to_pass)) return {};
      return child.has_ended() ? "in a trial of this test, the MPI crashed on GPU buffers or gave wrong data"
                               : "a trial of this test on GPU buffers did not end within a minute";
    }
    if (members == 1)
      return "the MPI would not start a trial outside its launcher; --trust-mpi does without one";
  }
}

}  // namespace ferry::bench
