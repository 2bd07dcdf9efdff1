// Over tests/fakes/aware_mpi.cpp, whose collectives fault on GPU memory.
#include "mpi/common.hpp"

namespace test {
namespace {

TEST(NativeBroadcast, GivesNoCollectiveOfTheHostMpiGpuMemory) {
  const RoutesTaken routes("collectives");
  const std::size_t bytes = 100 * KiB;
  for (const Memory odd_memory : all_memory) {
    for (int odd_rank = 0; odd_rank < ranks; ++odd_rank) {
      const Array array(rank == odd_rank ? odd_memory : Memory::device, pattern(bytes, seed_of(rank)));
      EXPECT_EQ(MPI_Bcast(array.data(), array.size(), MPI_BYTE, 1, world), MPI_SUCCESS);
      EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(1))));
    }
  }
  EXPECT_EQ(routes.names(), "native");
}

}  // namespace
}  // namespace test
