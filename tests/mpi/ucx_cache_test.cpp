// Over tests/fakes/ucx.cpp, on the route `native`. The cache goes off for good, so each test needs its own
// job.
#include <dlfcn.h>

#include "harness/world.hpp"

namespace test {
namespace {

class UcxCache : public testing::Test {
 protected:
  template <class T>
  static T& fake(const char* name) {
    return *static_cast<T*>(dlsym(RTLD_DEFAULT, name));
  }
  static bool is_on() { return fake<bool>("fake_ucx_cache_is_on"); }

  // Returns the address of this rank's buffer.
  static const void* pass_from_rank_0(Memory memory) {
    const std::size_t bytes = one_size_per_route()[2];
    const Array array(memory, pattern(bytes, seed_of(rank)));
    if (rank == 0) MPI_Send(array.data(), array.size(), MPI_BYTE, 1, 0, world);
    if (rank == 1) MPI_Recv(array.data(), array.size(), MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(0))));
    return array.data();
  }

  void SetUp() override {
    pass_from_rank_0(Memory::device);
    EXPECT_TRUE(is_on());
  }
};

TEST_F(UcxCache, GoesOffWhenItMissesABuffer) {
  fake<bool>("fake_ucx_misses") = true;
  pass_from_rank_0(Memory::host);
  EXPECT_TRUE(is_on());
  const void* const buffer = pass_from_rank_0(Memory::device);
  EXPECT_FALSE(is_on());
  EXPECT_NE(fake<const void*>("fake_ucx_noted"), nullptr);
  EXPECT_TRUE(rank == 1 || fake<const void*>("fake_ucx_noted") == buffer);
}

TEST_F(UcxCache, GoesOffBeforeTheFirstHostMessageAfterAReset) {
  must(cudaDeviceReset());
  pass_from_rank_0(Memory::host);
  EXPECT_FALSE(is_on());
}

}  // namespace
}  // namespace test
