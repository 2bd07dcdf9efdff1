#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>

#include "harness/simulator.hpp"
#include "harness/thread_check.hpp"
#include "harness/world.hpp"
#include "support/text.hpp"

namespace test {
namespace {

// Keeps one test's messages from the next.
class InStep : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo&) override { MPI_Barrier(MPI_COMM_WORLD); }
};

// See the script `job`.
void tell_if_all_skipped(const testing::UnitTest& tests) {
  const char* const file = std::getenv("TEST_SKIPPED_FILE");
  const bool any_ran = on_any_rank(tests.skipped_test_count() < tests.test_to_run_count());
  if (!any_ran && rank == 0 && file != nullptr) std::ofstream(file) << "skipped\n";
}

// Collective. `failures` is a value of FERRY_SIM_FAIL.
bool each_has_fired(const std::string& failures) {
  bool all = true;
  for (const std::string& failure : ferry::words_of(failures)) {
    if (on_any_rank(has_failed(failure.substr(0, failure.find(':'))))) continue;
    if (rank == 0) std::printf("The injected failure %s never fired.\n", failure.c_str());
    all = false;
  }
  return all;
}

// With --count-driver-calls, rank 0 prints how often it made each.
std::mutex counts_mutex;
std::map<std::string, int> driver_call_counts;

void count_driver_call(const char* call) {
  const std::lock_guard lock(counts_mutex);
  ++driver_call_counts[call];
}

void print_driver_calls() {
  const std::lock_guard lock(counts_mutex);
  for (const auto& [call, count] : driver_call_counts)
    std::printf("driver call %s %d\n", call.c_str(), count);
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  using namespace test;
  flags = {argv, argv + argc};
  if (has_flag("--nccl")) setenv("FERRY_NCCL", "on", 0);
  over_aware_mpi = has_flag("--aware-mpi");
  exact_sizes = has_flag("--exact-sizes");
  const std::string failures = ferry::settings().sim_fail;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, has_flag("--threads") ? MPI_THREAD_MULTIPLE : thread_level_asked(),
                  &provided);
  helper_calls_mpi = provided == MPI_THREAD_MULTIPLE || ferry::settings().async_progress;
  if (!helper_calls_mpi) forbid_mpi_calls_in_other_threads();
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &ranks);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;
  if (has_flag("--only-rank-0-fails") && rank != 0) unsetenv("FERRY_SIM_FAIL");
  if (has_flag("--spread")) must(cudaGetDeviceCount(&gpus_in_use));
  must(cudaSetDevice(gpu_of(rank)));
  must(cudaFree(nullptr));
  if (has_flag("--count-driver-calls") && rank == 0) set_driver_hook(count_driver_call);

  GTEST_FLAG_SET(brief, rank != 0);
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  tests.listeners().Append(new InStep);
  const bool passed = RUN_ALL_TESTS() == 0 && tests.test_to_run_count() > 0;
  tell_if_all_skipped(tests);
  const bool fired = each_has_fired(failures);
  print_driver_calls();
  MPI_Finalize();
  return passed && fired ? 0 : 1;
}
