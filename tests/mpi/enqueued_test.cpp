// Calls that leave their data to a stream.
#include <deque>

#include "mpi/enqueuing.hpp"
#include "support/tuning.hpp"

namespace test {
namespace {

class Enqueued : public testing::Test {
 protected:
  // The first calls load kernels and map memory, which may wait for the GPU.
  void SetUp() override {
    if (!all_can_enqueue()) GTEST_SKIP() << "these ranks cannot enqueue their calls";
    for (int round = 0; round < 3; ++round) ring(out, in);
    stream.finish();
    in.write(Bytes(bytes));
    let_mappings_close();
  }

  static constexpr std::size_t bytes = 40 * KiB;
  const Deadline guard = watchdog();
  const Array out{Memory::device, Bytes(bytes)}, in{Memory::device, Bytes(bytes)};
  OwnStream stream;
  const ferry::EnqueueOn enqueuing{stream};
};

TEST_F(Enqueued, TheFunctionReturnsTheStreamBefore) {
  EXPECT_EQ(ferry_enqueue_on(FERRY_NO_STREAM), static_cast<cudaStream_t>(stream));
  std::thread([] { EXPECT_EQ(ferry_enqueue_on(nullptr), FERRY_NO_STREAM); }).join();
  EXPECT_EQ(ferry_enqueue_on(stream), FERRY_NO_STREAM);
}

TEST_F(Enqueued, CallsReturnWhileTheStreamIsBlocked) {
  const Array sum(Memory::device, Bytes(bytes));
  const RoutesTaken sent("sent");
  const RoutesTaken collectives("collectives");
  {
    const Blockage blockage(stream);
    stream.fill(out, 1 + rank);
    MPI_Status status{};
    MPI_Sendrecv(out.data(), 100, MPI_BYTE, next, 7, in.data(), in.size(), MPI_BYTE, MPI_ANY_SOURCE,
                 MPI_ANY_TAG, world, &status);
    EXPECT_EQ(std::tuple(status.MPI_SOURCE, status.MPI_TAG, count_of(status)), std::tuple(previous, 7, 100));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Issend(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
    MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    wait_on(request);
    MPI_Allreduce(in.data(), sum.data(), 8, MPI_UINT8_T, MPI_MAX, world);
    MPI_Iallreduce(in.data(), sum.data(), in.size(), MPI_UINT8_T, MPI_MAX, world, &request);
    wait_on(request);
    stream.fill(out, 0);
  }
  EXPECT_TRUE(same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(1 + previous))));
  EXPECT_TRUE(same(sum.read(), Bytes(bytes, static_cast<std::uint8_t>(ranks))));
  EXPECT_EQ(sent.names(), "stream");
  EXPECT_EQ(collectives.names(), "stream");
}

TEST_F(Enqueued, AReceiveFromAnOrdinarySendDoesNotWaitEither) {
  for (const std::size_t length : one_size_per_route()) {
    for (const Memory memory : {Memory::host, Memory::device}) {
      if (length > MiB / 8) continue;
      const Array sent(memory, pattern(length, seed_of(rank)));
      const Array received(Memory::device, Bytes(length));
      const auto exchange = [&] {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(received.data(), received.size(), MPI_BYTE, previous, 0, world, &request);
        const ferry::EnqueueOn ordinary(FERRY_NO_STREAM);
        MPI_Send(sent.data(), sent.size(), MPI_BYTE, next, 0, world);
        wait_on(request);
      };
      exchange();
      stream.finish();
      let_mappings_close();
      {
        const Blockage blockage(stream);
        stream.fill(received, 9);
        exchange();
      }
      EXPECT_TRUE(same(received.read(), pattern(length, seed_of(previous)))) << length << " from " << memory;
    }
  }
}

TEST_F(Enqueued, AShortSendLeavesTheRestOfAHostBufferAlone) {
  out.write(pattern(bytes, seed_of(rank)));
  const Type spaced = vector_type(100, 1, 2, MPI_BYTE);
  for (int form = 0; form < 3; ++form) {
    Bytes expected = pattern(200, 99);
    Bytes received = expected;
    for (std::size_t i = 0; i < 3; ++i)
      expected[form == 2 ? 2 * i : i] = pattern(bytes, seed_of(previous))[i];
    MPI_Request request = MPI_REQUEST_NULL;
    if (form > 0)
      MPI_Irecv(received.data(), form == 2 ? 1 : 200, form == 2 ? spaced : MPI_BYTE, previous, 0, world,
                &request);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Isend(out.data(), 3, MPI_BYTE, next, 0, world, &send);
    form > 0 ? wait_on(request)
             : MPI_Recv(received.data(), 200, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    wait_on(send);
    EXPECT_TRUE(same(received, expected)) << form;
  }
}

TEST_F(Enqueued, ALongMessageIsTruncated) {
  const Lenient lenient;
  stream.fill(out, 5);
  MPI_Send(out.data(), out.size(), MPI_BYTE, next, 0, lenient.comm);
  EXPECT_EQ(class_of(MPI_Recv(in.data(), 1001, MPI_BYTE, previous, 0, lenient.comm, MPI_STATUS_IGNORE)),
            MPI_ERR_TRUNCATE);
  stream.finish();
  Bytes expected(1001, 5);
  expected.resize(bytes);
  EXPECT_TRUE(same(in.read(), expected));
}

TEST_F(Enqueued, ASendThatIsNotWaitedForStillArrives) {
  stream.fill(out, 3);
  MPI_Request request = MPI_REQUEST_NULL;
  Bytes received(bytes);
  if (rank == 0) MPI_Isend(out.data(), out.size(), MPI_BYTE, ranks - 1, 0, world, &request);
  if (rank == ranks - 1) MPI_Recv(received.data(), out.size(), MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
  PMPI_Barrier(world);
  wait_on(request);
  EXPECT_TRUE(rank != ranks - 1 || same(received, Bytes(bytes, 3)));
}

// The sends make a burst, so their puts wait for more.
TEST_F(Enqueued, WorkThatFollowsASendDoesNotHoldItUp) {
  if (ranks == 1) GTEST_SKIP() << "it needs two ranks";
  for (int round = 1; round <= 20; ++round) {
    Bytes received(bytes);
    std::array<MPI_Request, 4> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL,
                                        MPI_REQUEST_NULL};
    std::optional<Blockage> blockage;
    if (rank == 0) {
      stream.fill(out, round);
      for (MPI_Request& request : requests)
        MPI_Isend(out.data(), out.size(), MPI_BYTE, 1, 0, world, &request);
      blockage.emplace(stream);
      const auto launched = std::chrono::steady_clock::now() + std::chrono::microseconds(3);
      while (std::chrono::steady_clock::now() < launched) continue;  // the simulator is quicker than a driver
      if (round % 2 == 0) MPI_Waitall(4, requests.data(), MPI_STATUSES_IGNORE);
    }
    for (int left = 4; rank == 1 && left > 0; --left) {
      MPI_Recv(received.data(), out.size(), MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(received, Bytes(bytes, static_cast<std::uint8_t>(round))));
    }
    PMPI_Barrier(world);
    MPI_Waitall(4, requests.data(), MPI_STATUSES_IGNORE);
  }
}

TEST_F(Enqueued, TimeSlicedRanksKeepOffTheSideStreamOnceTheyHaveNeededIt) {
  if (ranks == 1 || on_any_rank(!same_node(rank, next) || concurrent(rank, next)))
    GTEST_SKIP() << "the ranks do not take turns";
  constexpr std::size_t sends = 10;
  std::array<MPI_Request, 2 * sends> requests{};
  int launched_singly = 0;
  for (int round = 0; round < 10; ++round) {
    for (std::size_t i = 0; i < sends; ++i)
      MPI_Irecv(in.data() + 64 * i, 64, MPI_BYTE, previous, 0, world, &requests.at(i));
    const Launches launches;
    for (std::size_t i = 0; i < sends; ++i)
      MPI_Isend(out.data() + 64 * i, 64, MPI_BYTE, next, 0, world, &requests.at(sends + i));
    launched_singly += launches.count() == sends ? 1 : 0;
    std::this_thread::sleep_for(std::chrono::microseconds(100));  // the program might launch a kernel here
    MPI_Waitall(2 * sends, requests.data(), MPI_STATUSES_IGNORE);
  }
  EXPECT_GE(launched_singly, 7);
}

// How many share one depends on the clock here. Graphs.AHaloExchangeIsOneLaunchAtEachEnd has the exact count.
TEST_F(Enqueued, SendsInQuickSuccessionShareLaunches) {
  constexpr std::size_t sends = 10;
  std::array<MPI_Request, 2 * sends> requests{};
  bool have_shared = false;
  // Puts that an earlier test has displaced make Ferry launch the next ones singly.
  for (unsigned puts = 0; on_any_rank(!have_shared) && puts < 20 * ferry::tuning::puts_after_displacement;
       puts += sends) {
    for (std::size_t i = 0; i < sends; ++i)
      MPI_Irecv(in.data() + 64 * i, 64, MPI_BYTE, previous, 0, world, &requests.at(i));
    const Launches launches;
    for (std::size_t i = 0; i < sends; ++i)
      MPI_Isend(out.data() + 64 * i, 64, MPI_BYTE, next, 0, world, &requests.at(sends + i));
    MPI_Waitall(2 * sends, requests.data(), MPI_STATUSES_IGNORE);
    have_shared = have_shared || std::cmp_less(launches.count(), sends);
    stream.finish();  // on a busy machine, a backlog of steps would outlast FERRY_WAIT_LIMIT
  }
  EXPECT_TRUE(have_shared);
}

TEST_F(Enqueued, TheDefaultStreamsServeToo) {
  for (cudaStream_t each : {cudaStream_t{}, cudaStreamPerThread}) {
    const ferry::EnqueueOn other(each);
    const RoutesTaken routes("received");
    const int value = each == nullptr ? 1 : 2;
    hold_stream(each);
    must(cudaMemsetAsync(out.data(), value, bytes, each));
    ring(out, in);
    must(cudaStreamSynchronize(each));
    EXPECT_TRUE(same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(value))));
    EXPECT_EQ(routes.names(), "stream");
  }
}

TEST_F(Enqueued, WhatHasNoRoomWaitsForTheStream) {
  if (ferry::settings().device_pool > 4 * MiB) GTEST_SKIP() << "it needs small pools";
  const Array large(Memory::device, Bytes(ferry::settings().device_pool / 2));
  const Array received(Memory::device, Bytes(as_size(large.size())));
  hold_stream(stream);
  stream.fill(large, 4);
  ring(large, received);
  EXPECT_TRUE(same(received.read(), Bytes(as_size(large.size()), 4)));

  std::vector<MPI_Request> unreceived(60);
  stream.fill(out, 6);
  for (MPI_Request& request : unreceived)
    MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
  for (std::size_t left = unreceived.size(); left > 0; --left) {
    MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    stream.finish();
    EXPECT_TRUE(same(in.read(), Bytes(bytes, 6)));
    stream.fill(in, 0);
  }
  MPI_Waitall(static_cast<int>(unreceived.size()), unreceived.data(), MPI_STATUSES_IGNORE);
}

TEST_F(Enqueued, ACollectiveInFlightHoldsUpNoOtherCommunicator) {
  const Lenient other;
  out.write(repeated(1, bytes / 4));
  if (rank > 0) MPI_Barrier(other.comm);
  MPI_Request request = iallreduce_sum(out, world);
  if (rank == 0) MPI_Barrier(other.comm);
  wait_on(request);
  stream.finish();
  EXPECT_TRUE(same(out.read(), repeated(ranks, bytes / 4)));
}

TEST_F(Enqueued, AWaitThatRunsOutFreesTheStreamAndFailsTheNextCall) {
  if (ranks == 1 || ferry::settings().wait_limit.count() == 0)
    GTEST_SKIP() << "it needs two ranks and FERRY_WAIT_LIMIT";
  const Lenient lenient;
  std::optional<Blockage> blockage;
  if (rank == 0) blockage.emplace(stream);
  if (rank == 0) MPI_Send(out.data(), out.size(), MPI_BYTE, 1, 0, lenient.comm);
  if (int found = 0; rank == 1) {
    EXPECT_EQ(MPI_Recv(in.data(), in.size(), MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE), MPI_SUCCESS);
    stream.finish();
    EXPECT_EQ(class_of(MPI_Iprobe(0, 0, world, &found, MPI_STATUS_IGNORE)), MPI_ERR_OTHER);
  }
  MPI_Barrier(world);
}

}  // namespace
}  // namespace test
