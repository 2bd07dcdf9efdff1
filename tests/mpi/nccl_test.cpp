#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>

#include "mpi/enqueuing.hpp"

namespace test {
namespace {

std::vector<int> ramp(int count, int slope, int start) {
  std::vector<int> values(static_cast<std::size_t>(count));
  for (int& value : values) value = std::exchange(start, start + slope);
  return values;
}
Bytes own_ramp(int count) { return bytes_of(ramp(count, 1, -rank)); }
Bytes summed_ramps(int count, int from = 0) {
  return bytes_of(ramp(count, ranks, from * ranks - ranks * (ranks - 1) / 2));
}

// Returns the route.
std::string sum_ramps(MPI_Comm comm, int count) {
  const RoutesTaken routes("collectives");
  const Array array(Memory::device, own_ramp(count));
  EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
  EXPECT_TRUE(same(array.read(), summed_ramps(count)));
  return routes.names();
}

// The same in a graph, which is replayed after `meanwhile`.
std::string sum_ramps_in_graph(
    MPI_Comm comm, int count, const std::function<void()>& meanwhile = [] {}) {
  const RoutesTaken routes("collectives");
  const Array array(Memory::device, own_ramp(count));
  const OwnStream stream;
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    EXPECT_EQ(allreduce_sum(array, comm), MPI_SUCCESS);
  });
  meanwhile();
  graph.replay();
  stream.finish();
  EXPECT_TRUE(same(array.read(), summed_ramps(count)));
  return routes.names();
}

class Nccl : public testing::Test {
 protected:
  void SetUp() override {
    if (ferry::settings().nccl != ferry::Choice::on ||
        dlopen(ferry::vendor().collectives_library, RTLD_LAZY) == nullptr)
      GTEST_SKIP() << "needs NCCL";
    // NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
    setenv("NCCL_HOSTID", ("host" + std::to_string(rank)).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
  }
  static constexpr int count = 50001;
  const RoutesTaken routes{"collectives"};
};

TEST_F(Nccl, Reduces) {
  sum_ramps(world, count);
  const Array in(Memory::pool, own_ramp(count * ranks));
  const Array out(Memory::device, own_ramp(count));
  MPI_Reduce(in.data(), rank == 1 ? out.data() : nullptr, count, MPI_INT, MPI_MIN, 1, world);
  EXPECT_TRUE(same(out.read(), rank == 1 ? bytes_of(ramp(count, 1, 1 - ranks)) : own_ramp(count)));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ireduce_scatter_block(in.data(), out.data(), count, MPI_INT, MPI_SUM, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(out.read(), summed_ramps(count, rank * count)));
  const Array reals(Memory::device, bytes_of(std::vector<double>(count, rank + 0.5)));
  MPI_Allreduce(MPI_IN_PLACE, reals.data(), count, MPI_DOUBLE, MPI_MAX, world);
  EXPECT_TRUE(same(reals.read(), bytes_of(std::vector<double>(count, ranks - 0.5))));
  EXPECT_EQ(routes.names(), "nccl");
}

TEST_F(Nccl, MovesData) {
  const Array part(Memory::device, pattern(count, seed_of(rank)), 1);
  const Array whole(Memory::device, Bytes(count * static_cast<std::size_t>(ranks)));
  MPI_Allgather(part.data(), count, MPI_BYTE, whole.data(), count, MPI_BYTE, world);
  Bytes expected;
  for (int each = 0; each < ranks; ++each)
    std::ranges::copy(pattern(count, seed_of(each)), std::back_inserter(expected));
  EXPECT_TRUE(same(whole.read(), expected));
  MPI_Bcast(part.data(), count, MPI_BYTE, 1, world);
  EXPECT_TRUE(same(part.read(), pattern(count, seed_of(1))));
  EXPECT_EQ(routes.names(), "nccl");
}

TEST_F(Nccl, StandsBackIfOneRankCannotUseIt) {
  const Array array(rank == 0 ? Memory::host : Memory::device, own_ramp(count));
  MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, MPI_SUM, world);
  EXPECT_TRUE(same(array.read(), summed_ramps(count)));
  EXPECT_EQ(routes.names(), rank == 0 ? "" : "staged");
}

TEST_F(Nccl, RunsOnTheProgramsStream) {
  sum_ramps(world, count);
  const Array source(Memory::device, own_ramp(count));
  const Array array(Memory::device, Bytes(count * sizeof(int)));
  const OwnStream stream;
  const ferry::EnqueueOn enqueuing(stream);
  const auto sum = [&] {
    stream.copy(array.data(), source.data(), count * sizeof(int));
    EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, MPI_SUM, world), MPI_SUCCESS);
  };
  sum();
  stream.finish();
  let_mappings_close();
  {
    const Blockage blockage(stream);
    sum();
  }
  EXPECT_TRUE(same(array.read(), summed_ramps(count)));
  EXPECT_EQ(routes.names(), "nccl");
}

// The capture is the communicator's first call.
TEST_F(Nccl, IsCaptured) {
  const Lenient own;
  const Array in(Memory::device, own_ramp(count));
  const Array out(Memory::device, own_ramp(count));
  const OwnStream stream;
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    EXPECT_EQ(MPI_Allreduce(in.data(), out.data(), count, MPI_INT, MPI_SUM, own.comm), MPI_SUCCESS);
  });
  for (int round = 0; round < 3; ++round) {
    in.write(bytes_of(ramp(count, 1, round - rank)));
    graph.replay();
    stream.finish();
    EXPECT_TRUE(same(out.read(), summed_ramps(count, round)));
  }
  EXPECT_EQ(routes.names(), "nccl");
}

class FakeNccl : public Nccl {
 protected:
  static void make_fail(const char* what) { setenv("FAKE_NCCL_FAIL", what, 1); }
  void TearDown() override { unsetenv("FAKE_NCCL_FAIL"); }

  static constexpr int count_for_ring = 300001;
  const Deadline no_hang = watchdog();
};

TEST_F(FakeNccl, ThatCannotStartOrConnectIsDoneWithout) {
  for (const char* what : {"ncclCommInitRank", "tree", "network"}) {
    const Lenient own;
    make_fail(what);
    EXPECT_EQ(sum_ramps(own.comm, count), "ipc") << what;
    make_fail("");
    EXPECT_EQ(sum_ramps(own.comm, count), "ipc") << what;
  }
}

TEST_F(FakeNccl, ThatCannotConnectALaterAlgorithmIsDoneWithout) {
  const Lenient own;
  make_fail("ring");
  EXPECT_EQ(sum_ramps(own.comm, count), "nccl");
  EXPECT_EQ(sum_ramps(own.comm, count_for_ring), "ipc");
}

TEST_F(FakeNccl, ThatCannotConnectLeavesTheStreamAlone) {
  for (const char* what : {"tree", "ring", "network"}) {
    const Lenient own;
    make_fail(what);
    const Array array(Memory::device, own_ramp(count));
    const OwnStream stream;
    const ferry::EnqueueOn enqueuing(stream);
    EXPECT_EQ(allreduce_sum(array, own.comm), MPI_SUCCESS) << what;
    stream.finish();
    EXPECT_TRUE(same(array.read(), summed_ramps(count))) << what;
  }
  EXPECT_EQ(routes.names(), "stream");
}

TEST_F(FakeNccl, ThatCannotConnectLeavesTheGraphAlone) {
  const Lenient own;
  make_fail("tree");
  EXPECT_EQ(sum_ramps_in_graph(own.comm, count), "stream");
}

TEST_F(FakeNccl, ConnectsNothingOnceAGraphDependsOnIt) {
  const Lenient own;
  const auto use_ring = [&] {
    make_fail("ring");
    sum_ramps(own.comm, count_for_ring);
  };
  EXPECT_EQ(sum_ramps_in_graph(own.comm, count, use_ring), "nccl");
}

TEST_F(FakeNccl, ThatFailsOnOneRankIsAnErrorOnAll) {
  const Lenient own;
  EXPECT_EQ(sum_ramps(own.comm, count), "nccl");
  const Array array(Memory::device, own_ramp(count));
  make_fail("ncclCommGetAsyncError");
  EXPECT_EQ(class_of(allreduce_sum(array, own.comm)), MPI_ERR_OTHER);
  make_fail("");
  EXPECT_EQ(sum_ramps(own.comm, count), "ipc");
}

TEST(AutoNccl, ServesLargeCallsOfRanksWithTheirOwnGpus) {
  EXPECT_EQ(sum_ramps(world, 50001), "ipc");
  EXPECT_EQ(sum_ramps(world, MiB), ranks <= gpus_in_use ? "nccl" : "ipc");
}

// It is open by the end of MPI_Init, and so passes for the host MPI's.
const int rdma_card =
    std::getenv("TEST_RDMA_CARD") == nullptr ? -1 : memfd_create("/dev/infiniband/uverbs0", 0);

// Over a GPU-aware MPI, only NCCL can capture a call between nodes.
TEST(NcclBetweenNodes, ServesUnlessOnlyTheHostMpiHasAnRdmaCard) {
  const auto sum_on_new_communicator = [] { return sum_ramps(Lenient().comm, MiB); };
  if (rdma_card >= 0) setenv("FAKE_NCCL_CARD", "1", 1);
  EXPECT_EQ(sum_on_new_communicator(), "nccl");
  if (rdma_card < 0) return;
  if (rank == 1) unsetenv("FAKE_NCCL_CARD");
  EXPECT_EQ(sum_ramps(world, MiB), "staged");
  EXPECT_EQ(sum_on_new_communicator(), "staged");
  EXPECT_EQ(sum_ramps_in_graph(world, 50001), "nccl");
  EXPECT_EQ(sum_ramps(world, MiB), "staged");
}

}  // namespace
}  // namespace test
