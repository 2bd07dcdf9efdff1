// A collective does not wait for an earlier non-blocking one on its communicator.
#include <optional>

#include "mpi/common.hpp"

namespace test {
namespace {

class Overtaking : public testing::Test {
 protected:
  Overtaking() {
    for (cudaStream_t* stream : {&blocked, &idle})
      must(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  }
  ~Overtaking() override {
    for (cudaStream_t stream : {blocked, idle}) must(cudaStreamDestroy(stream));
  }
  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
    if (!ferry::settings().helper_thread)
      GTEST_SKIP() << "without a helper, the call itself waits for its stream";
    if (!has_teams_for_nonblocking_calls()) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
  }

  // Runs `later` while a sum on `comm` waits for a stream. Returns whether it got through on all ranks.
  bool overtakes(MPI_Comm comm, bool blocked_here, const std::function<void()>& later) const {
    earlier.write(repeated(0));
    std::optional<Blockage> blockage;
    if (blocked_here) blockage.emplace(blocked);
    must(cudaMemcpyAsync(earlier.data(), ones.data(), as_size(ones.size()), cudaMemcpyDefault, blocked));
    MPI_Request request = MPI_REQUEST_NULL;
    int in_time = 0;
    {
      const Deadline deadline(std::chrono::seconds(10), [&] {
        if (blockage) blockage->open();
      });
      {
        const ferry::FollowStream following(blocked);
        request = iallreduce_sum(earlier, comm);
      }
      later();
      MPI_Barrier(world);
      in_time = deadline.expired() ? 0 : 1;
    }
    blockage.reset();
    wait_on(request);
    EXPECT_TRUE(same(earlier.read(), repeated(ranks)));
    MPI_Allreduce(MPI_IN_PLACE, &in_time, 1, MPI_INT, MPI_MIN, world);
    return in_time == 1;
  }

  // On a new communicator and a used one, with every rank's stream blocked or only the last one's.
  void check(const std::function<void(MPI_Comm)>& later) const {
    // Loading kernels waits for every stream.
    allreduce_sum(Array(Memory::device, repeated(0)), world);
    later(world);
    let_mappings_close();
    for (const bool blocked_here : {true, rank == ranks - 1}) {
      const Lenient copy;
      for (const char* age : {"new", "used"}) {
        if (overtakes(copy.comm, blocked_here, [&] { later(copy.comm); })) continue;
        ADD_FAILURE() << "it waited, on a " << age << " communicator";
        return;
      }
    }
  }

  void check_sum(Memory memory, int count, void* stream, bool blocking = false) const {
    const Array array(memory, repeated(0, count));
    check([&](MPI_Comm comm) {
      array.write(repeated(2, count));
      const ferry::FollowStream following(stream);
      EXPECT_EQ(blocking ? allreduce_sum(array, comm) : wait_on(iallreduce_sum(array, comm)), MPI_SUCCESS);
      EXPECT_TRUE(same(array.read(), repeated(2 * ranks, count)));
    });
  }

  const Deadline guard = watchdog();
  const int large = large_int_count();
  const Array ones{Memory::pinned, repeated(1)}, earlier{Memory::device, repeated(0)};
  cudaStream_t blocked = nullptr, idle = nullptr;
};

TEST_F(Overtaking, ByOneThatFollowsAnotherStream) { check_sum(Memory::device, large, idle); }

TEST_F(Overtaking, ByOneThatFollowsNoStream) { check_sum(Memory::device, large, FERRY_NO_STREAM); }

TEST_F(Overtaking, ByALargeOneOnTheHost) { check_sum(Memory::host, large, nullptr); }

TEST_F(Overtaking, ByOneWithMixedMemory) {
  check_sum(rank == 0 ? Memory::host : Memory::device, large, idle);
}

TEST_F(Overtaking, ByASmallOne) {
  for (const Memory memory : {Memory::host, Memory::device}) check_sum(memory, 2, idle);
}

TEST_F(Overtaking, ByABlockingOne) {
  for (const Memory memory : {Memory::host, Memory::device}) check_sum(memory, large, idle, true);
}

TEST_F(Overtaking, ByABarrier) {
  check([](MPI_Comm comm) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(comm, &request);
    wait_on(request);
    MPI_Barrier(comm);
  });
}

TEST(HostCollectives, MoveNoCounter) {
  const Lenient copy;
  for (const char* age : {"new", "used"}) {
    const Array array(Memory::host, repeated(1));
    const RoutesTaken routes("collectives");
    wait_on(iallreduce_sum(array, copy.comm));
    EXPECT_TRUE(same(array.read(), repeated(ranks)));
    EXPECT_EQ(routes.names(), "") << age;
    allreduce_sum(Array(Memory::device, repeated(1)), copy.comm);
  }
}

// Nothing but the host MPI's own call, on the same communicator, can match the other ranks'.
TEST(HostCollectives, ANonblockingOneIsTheHostMpisOwn) {
  const Deadline guard = watchdog();
  const Lenient copy;
  const Array array(Memory::host, repeated(1));
  MPI_Request request = MPI_REQUEST_NULL;
  (rank == 0 ? MPI_Iallreduce : PMPI_Iallreduce)(MPI_IN_PLACE, array.data(), large_int_count(), MPI_INT,
                                                 MPI_SUM, copy.comm, &request);
  wait_on(request);
  EXPECT_TRUE(same(array.read(), repeated(ranks)));
}

}  // namespace
}  // namespace test
