// How large collectives are carried out: their routes, their progress and their failures.
#include <chrono>
#include <deque>
#include <thread>

#include "common.hpp"
#include "support/tuning.hpp"

namespace test {
namespace {

class Teamwork : public testing::Test {
 protected:
  static void SetUpTestSuite() { let_mappings_close(); }

  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
  }
  Bytes ints(int value, int blocks = 1) const {
    return bytes_of(std::vector(static_cast<std::size_t>(count * blocks), value));
  }
  int sum_in_place(const Array& array, MPI_Comm comm) const {
    return MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, MPI_SUM, comm);
  }
  MPI_Request start_sum(const Array& array, MPI_Comm comm) const {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, MPI_SUM, comm, &request);
    return request;
  }

  const int count = static_cast<int>(ferry::settings().collective_threshold);
  const bool one_node = same_node(0, ranks - 1);
  const std::string by_levels = one_node                                ? "ipc"
                                : ferry::settings().ranks_per_node == 1 ? "staged"
                                                                        : "levels";
};

TEST_F(Teamwork, RanksThatShareAGpuUseOneLaunch) {
  if (!one_node) GTEST_SKIP() << "needs one node";
  const Array in(Memory::device, ints(1, ranks));
  const Array out(Memory::device, ints(0, ranks));
  const auto check = [&](auto collective, auto... arguments) {
    const RoutesTaken routes("collectives");
    const Launches launches;
    collective(in.data(), arguments..., world);
    EXPECT_EQ(launches.count(), rank < gpus_in_use ? 1 : 0);
    EXPECT_EQ(routes.names(), "ipc");
  };
  check(MPI_Allreduce, out.data(), count, MPI_INT, MPI_SUM);
  check(MPI_Scan, out.data(), count, MPI_INT, MPI_SUM);
  check(MPI_Allgather, count, MPI_INT, out.data(), count, MPI_INT);
  check(MPI_Alltoall, count, MPI_INT, out.data(), count, MPI_INT);
}

// Their descriptions do not fit the shared memory.
TEST_F(Teamwork, ManyBlocksStillGoFromBufferToBuffer) {
  if (!one_node) GTEST_SKIP() << "needs one node";
  constexpr int edges = 32;
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(world, edges, std::vector(edges, previous).data(), MPI_UNWEIGHTED, edges,
                                 std::vector(edges, next).data(), MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
  const Array in(Memory::device, ints(rank));
  const Array out(Memory::device, ints(-1, edges));
  const RoutesTaken routes("collectives");
  MPI_Neighbor_allgather(in.data(), count, MPI_INT, out.data(), count, MPI_INT, graph);
  EXPECT_TRUE(same(out.read(), ints(previous, edges)));
  EXPECT_EQ(routes.names(), "ipc");
  MPI_Comm_free(&graph);
}

TEST_F(Teamwork, BroadcastsGoByLevels) {
  const Array array(Memory::device, ints(rank));
  const RoutesTaken routes("collectives");
  MPI_Bcast(array.data(), count, MPI_INT, 1, world);
  EXPECT_TRUE(same(array.read(), ints(1)));
  EXPECT_EQ(routes.names(), over_aware_mpi && by_levels == "staged" ? "native" : by_levels);
}

TEST_F(Teamwork, NonblockingOnesAdvanceWhileTheProgramComputes) {
  if (!has_teams_for_nonblocking_calls()) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
  const Lenient copy;
  const Array array(Memory::device, ints(1));
  const RoutesTaken routes("collectives");
  MPI_Request request = start_sum(array, copy.comm);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (array.read() != ints(ranks) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  EXPECT_TRUE(same(array.read(), ints(ranks)));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(routes.names(), by_levels);
}

TEST_F(Teamwork, ANonblockingOneFollowsTheDefaultStreamWithoutWaitingForIt) {
  if (!has_teams_for_nonblocking_calls()) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
  const Array array(Memory::device, ints(0));
  const Array ones(Memory::pinned, ints(1));
  sum_in_place(array, world);
  Blockage blockage(nullptr);
  must(cudaMemcpyAsync(array.data(), ones.data(), ints(1).size(), cudaMemcpyDefault, nullptr));
  MPI_Request request = start_sum(array, world);
  MPI_Barrier(world);
  blockage.open();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
}

TEST_F(Teamwork, ManyInFlightKeepTheirOrder) {
  const Lenient other;
  std::deque<Array> arrays;
  std::vector<MPI_Request> requests(12, MPI_REQUEST_NULL);
  for (int i = 0; i < 12; ++i)
    arrays.emplace_back((i + rank) % 5 == 0 || i % 4 == 0 ? Memory::host : Memory::device, ints(i));
  for (std::size_t step = 0; step < 12; ++step) {
    // The two communicators take their turns in a different order on odd ranks.
    const std::size_t i = step < 8 ? step ^ (seed_of(rank) % 2) : step;
    MPI_Comm comm = i % 2 == 0 ? world : other.comm;
    if (i == 9) {
      sum_in_place(arrays[i], comm);
    } else {
      MPI_Iallreduce(MPI_IN_PLACE, arrays[i].data(), i == 5 ? 1 : count, MPI_INT, MPI_SUM, comm,
                     &requests[i]);
    }
  }
  MPI_Waitall(12, requests.data(), MPI_STATUSES_IGNORE);
  for (int i = 0; i < 12; ++i) {
    const auto sums = values_of<int>(arrays[seed_of(i)].read());
    EXPECT_EQ(sums.front(), i * ranks);
    EXPECT_EQ(sums.back(), i == 5 ? i : i * ranks);
  }
}

TEST_F(Teamwork, PersistentOnesStartInAnyOrderAndReadTheirBufferEachTime) {
  if (is_intel_mpi && !has_teams_for_nonblocking_calls())
    GTEST_SKIP() << "Intel MPI matches them by their starts";
  const Array summed(Memory::device, ints(0));
  const Array spread(Memory::device, ints(0));
  std::array<MPI_Request, 2> requests{};
  FERRY_PERSISTENT(Allreduce)
  (MPI_IN_PLACE, summed.data(), count, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &requests[0]);
  FERRY_PERSISTENT(Bcast)(spread.data(), count, MPI_INT, 0, world, MPI_INFO_NULL, &requests[1]);
  const RoutesTaken routes("collectives");
  for (int round = 1; round <= 3; ++round) {
    summed.write(ints(round));
    spread.write(ints(round + rank));
    MPI_Start(&requests.at(seed_of(rank) % 2));
    MPI_Start(&requests.at(1 - seed_of(rank) % 2));
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_TRUE(same(summed.read(), ints(round * ranks)));
    EXPECT_TRUE(same(spread.read(), ints(round)));
  }
  EXPECT_TRUE(routes.names().ends_with(has_teams_for_nonblocking_calls() ? by_levels : "staged"))
      << routes.names();
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

void add_ints(void* in, void* out, int* count, MPI_Datatype*) {  // NOLINT(readability-non-const-parameter)
  for (int i = 0; i < 2 * *count; ++i) static_cast<int*>(out)[i] += static_cast<int*>(in)[i];
}

TEST_F(Teamwork, HandlesMayBeFreedOnceTheCallHasReturned) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    const Array array(memory, ints(1));
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const Lenient copy;
      MPI_Op op = MPI_OP_NULL;
      MPI_Op_create(add_ints, 1, &op);
      if (rank == 0) MPI_Barrier(world);
      MPI_Iallreduce(MPI_IN_PLACE, array.data(), count / 2, vector_type(1, 2, 2, MPI_INT), op, copy.comm,
                     &request);
      MPI_Op_free(&op);
      EXPECT_EQ(op, MPI_OP_NULL);
    }
    if (rank != 0) MPI_Barrier(world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(array.read(), ints(ranks)));
  }
}

TEST_F(Teamwork, MessagesMoveWhileARankWaitsInOne) {
  const Array array(Memory::device, ints(1));
  Bytes message = pattern(MiB, seed_of(rank));
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) PMPI_Irecv(message.data(), MiB, MPI_BYTE, 1, 0, world, &request);
  if (rank == 1) MPI_Ssend(message.data(), MiB, MPI_BYTE, 0, 0, world);
  sum_in_place(array, world);
  PMPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(message, pattern(MiB, seed_of(std::max(rank, 1)))));
}

TEST_F(Teamwork, OneMayFollowAnExchangeInPlaceThatARankSatOut) {
  if (ranks < 3) GTEST_SKIP() << "needs three ranks";
  const Lenient copy;
  std::vector<int> counts(as_size(ranks));
  const std::vector<int> displacements(counts.size());
  if (rank < 2) counts.at(as_size(1 - rank)) = 1;
  int swapped = rank;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoallv(MPI_IN_PLACE, counts.data(), displacements.data(), MPI_INT, &swapped, counts.data(),
                 displacements.data(), MPI_INT, copy.comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(swapped, rank < 2 ? 1 - rank : rank);
  const Array array(Memory::device, ints(1));
  sum_in_place(array, copy.comm);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
}

TEST_F(Teamwork, ABadBufferOnOneRankIsAnErrorOnAll) {
  const Lenient lenient;
  const Array array(Memory::device, ints(1));
  const Type past_the_end = vector_type(2, count / 2, count * 3 / 4, MPI_INT);
  EXPECT_NE(rank == 1 ? MPI_Bcast(array.data(), 1, past_the_end, 1, lenient.comm)
                      : MPI_Bcast(array.data(), count, MPI_INT, 1, lenient.comm),
            MPI_SUCCESS);
  EXPECT_EQ(sum_in_place(array, lenient.comm), MPI_SUCCESS);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
}

TEST_F(Teamwork, ACommunicatorsFirstOneDoesNotWaitForAPendingIdup) {
  std::array<MPI_Comm, 2> copies{};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(world, &copies[0], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  const Array array(Memory::device, ints(1));
  const RoutesTaken routes("collectives");
  if (rank == 0) MPI_Comm_idup(world, &copies[1], &request);
  sum_in_place(array, copies[0]);
  EXPECT_EQ(routes.names(), by_levels);
  if (rank != 0) MPI_Comm_idup(world, &copies[1], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
}

TEST_F(Teamwork, MakingACommunicatorDoesNotWaitForAPendingIdup) {
  const Lenient other;
  std::array<MPI_Comm, 2> copies{};
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Comm_idup(other.comm, &copies[0], &request);
  MPI_Comm_dup(world, &copies[1]);
  if (rank != 0) MPI_Comm_idup(other.comm, &copies[0], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  const Array array(Memory::device, ints(1));
  const RoutesTaken routes("collectives");
  sum_in_place(array, copies[1]);
  EXPECT_EQ(routes.names(), by_levels);
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
}

TEST_F(Teamwork, AnAttributesCallbackMayRunOneOnTheCommunicatorBeingFreed) {
  const Array array(Memory::device, ints(1));
  const auto on_delete = [](MPI_Comm comm, int, void* value, void*) {
    const auto& summed = *static_cast<const Array*>(value);
    return MPI_Allreduce(MPI_IN_PLACE, summed.data(), summed.size() / 4, MPI_INT, MPI_SUM, comm);
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &key, nullptr);
  {
    const Lenient original;
    MPI_Comm_set_attr(original.comm, key, const_cast<Array*>(&array));
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup(original.comm, &copy);
    MPI_Comm_free(&copy);
  }
  MPI_Comm_free_keyval(&key);
  EXPECT_TRUE(same(array.read(), ints(ranks * ranks)));
}

TEST_F(Teamwork, AGraphWhoseEndsDisagreeCanStillBeMade) {
  const std::array sources{previous, previous};
  const std::array weights{1, 1};
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(world, 2, sources.data(), weights.data(), 1, &next, weights.data(),
                                 MPI_INFO_NULL, 0, &graph);
  const Array array(Memory::device, ints(1));
  sum_in_place(array, graph);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
  MPI_Comm_free(&graph);
}

// The reference is the host MPI's own call. The rank with the small size may free the communicator first.
TEST_F(Teamwork, SizesEitherSideOfTheThresholdAreLeftToTheHostMpi) {
  if (ranks != 2 || (!one_node && !helper_calls_mpi) || !ferry::settings().helper_thread)
    GTEST_SKIP() << "needs two ranks whose helpers can answer each other";
  if (is_intel_mpi) GTEST_SKIP() << "Intel MPI itself hangs in such a broadcast";
  const int large = 4 * count;
  for (const auto [sent, room] : {std::array{4, large}, std::array{large, 8}}) {
    if (is_open_mpi && sent > room && sent > 4096) continue;  // it overruns the buffer by itself
    const int bytes = rank == 0 ? sent : room;
    const auto broadcast = [&](auto call, Memory memory) {
      const Lenient lenient;
      const Array array(memory, pattern(as_size(large), seed_of(rank)));
      return class_of(call(array.data(), bytes, MPI_BYTE, 0, lenient.comm));
    };
    const int expected = broadcast(PMPI_Bcast, Memory::host);
    EXPECT_EQ(broadcast(MPI_Bcast, sent > room ? Memory::host : Memory::device), expected) << sent;
  }
  const Array array(Memory::device, ints(1));
  sum_in_place(array, world);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
}

TEST_F(Teamwork, ARankThatIsOnlyLateIsWaitedFor) {
  const Array array(Memory::device, ints(1));
  const RoutesTaken routes("collectives");
  if (rank == 1) std::this_thread::sleep_for(ferry::tuning::agreement_patience * 3 / 2);
  sum_in_place(array, world);
  EXPECT_TRUE(same(array.read(), ints(ranks)));
  EXPECT_EQ(routes.names(), by_levels);
}

TEST_F(Teamwork, AHaloExchangeMayChangeItsMemoryAtAnyTime) {
  MPI_Comm ring = MPI_COMM_NULL;
  const int weight = 1;
  MPI_Dist_graph_create_adjacent(world, 1, &previous, &weight, 1, &next, &weight, MPI_INFO_NULL, 0, &ring);
  for (int step = 0; step < 100; ++step) {
    const Memory memory = step < 12 || step > 85 || rank == 1 ? Memory::host : Memory::device;
    const Array out(memory, pattern(8, seed_of(rank, step)));
    const Array in(memory, Bytes(8));
    MPI_Request request = MPI_REQUEST_NULL;
    if (step % 3 == 0) MPI_Neighbor_alltoall(out.data(), 8, MPI_BYTE, in.data(), 8, MPI_BYTE, ring);
    if (step % 3 != 0)
      MPI_Ineighbor_alltoall(out.data(), 8, MPI_BYTE, in.data(), 8, MPI_BYTE, ring, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), pattern(8, seed_of(previous, step))));
  }
  MPI_Comm_free(&ring);
}

}  // namespace
}  // namespace test
