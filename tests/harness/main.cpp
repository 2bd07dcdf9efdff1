#include <cstdlib>

#include "harness/world.hpp"

namespace {

// Keeps one test's messages from the next.
class InStep : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo&) override { MPI_Barrier(MPI_COMM_WORLD); }
};

}  // namespace

int main(int argc, char** argv) {
  using namespace test;
  flags = {argv, argv + argc};
  if (has_flag("--nccl")) setenv("FERRY_NCCL", "on", 0);
  over_aware_mpi = has_flag("--aware-mpi");
  exact_sizes = has_flag("--exact-sizes");
  int provided = 0;
  MPI_Init_thread(&argc, &argv, has_flag("--threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &ranks);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;
  if (has_flag("--only-rank-0-fails") && rank != 0) unsetenv("FERRY_SIM_FAIL");
  if (has_flag("--spread")) must(cudaGetDeviceCount(&gpus_in_use));
  must(cudaSetDevice(gpu_of(rank)));
  must(cudaFree(nullptr));

  GTEST_FLAG_SET(brief, rank != 0);
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new InStep);
  const int failed = RUN_ALL_TESTS();
  MPI_Finalize();
  return testing::UnitTest::GetInstance()->test_to_run_count() > 0 ? failed : 1;
}
