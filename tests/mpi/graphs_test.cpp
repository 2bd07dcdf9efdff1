// Calls in a capture, and beside one.
#include "mpi/enqueuing.hpp"

namespace test {
namespace {

class Graphs : public testing::Test {
 protected:
  void SetUp() override {
    if (!all_can_enqueue() || ranks == 1) GTEST_SKIP() << "it needs two ranks that can capture their calls";
  }

  int exchange(int length) const {
    return MPI_Sendrecv(out.data(), length, MPI_BYTE, next, 0, in.data(), length, MPI_BYTE, previous, 0,
                        lenient.comm, MPI_STATUS_IGNORE);
  }
  // Collective. It takes the errors that came late, and returns the first of all.
  int first_error(int code) const {
    if (code == MPI_SUCCESS) code = late_error(lenient.comm);
    PMPI_Barrier(world);
    std::this_thread::sleep_for(std::chrono::milliseconds(on_simulator() ? 150 : 300));
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 99, lenient.comm, &found, MPI_STATUS_IGNORE);
    return code;
  }

  static constexpr int bytes = 40 * KiB;
  const Deadline guard = watchdog();
  const Lenient lenient;
  const Array out{Memory::device, Bytes(bytes)}, in{Memory::device, Bytes(bytes)};
  OwnStream stream;
};

TEST_F(Graphs, NothingMovesUntilTheReplayAndThatNeedsNoCall) {
  stream.fill(out, 1);
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    EXPECT_EQ(exchange(bytes), MPI_SUCCESS);
  });
  stream.finish();
  MPI_Barrier(world);
  EXPECT_TRUE(same(in.read(), Bytes(bytes)));
  for (int round = 1; round < 4; ++round) {
    out.write(pattern(bytes, seed_of(rank, round)));
    graph.replay();
    stream.finish();
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous, round))));
  }
}

TEST_F(Graphs, AShortSendNeedsNoReceiveYet) {
  out.write(pattern(bytes, seed_of(rank)));
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    MPI_Send(out.data(), 8, MPI_BYTE, next, 0, world);
    MPI_Recv(in.data(), 8, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  });
  graph.replay();
  stream.finish();
  Bytes expected = pattern(bytes, seed_of(previous));
  std::fill(expected.begin() + 8, expected.end(), 0);
  EXPECT_TRUE(same(in.read(), expected));
}

TEST_F(Graphs, AHaloExchangeIsOneLaunchAtEachEnd) {
  constexpr std::size_t faces = 10;
  constexpr int face = bytes / faces;
  out.write(pattern(bytes, 1));
  const Launches launches;
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    std::vector<MPI_Request> requests;
    for (std::size_t i = 0; rank == 1 && i < faces; ++i)
      MPI_Irecv(in.data() + face * i, face, MPI_BYTE, 0, 0, world, &requests.emplace_back());
    PMPI_Barrier(world);
    for (std::size_t i = 0; rank == 0 && i < faces; ++i) {
      MPI_Isend(out.data() + face * i, face, MPI_BYTE, 1, 0, world, &requests.emplace_back());
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // a capture's pace does not matter
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  });
  EXPECT_EQ(launches.count(), rank < 2 ? 1 : 0);
  graph.replay();
  stream.finish();
  EXPECT_TRUE(rank != 1 || same(in.read(), pattern(bytes, 1)));
}

TEST_F(Graphs, ASendMayBePendingAsOneIsCapturedOrReplayed) {
  const Array sum(Memory::device, repeated(1, 4));
  const ferry::EnqueueOn enqueuing(stream);
  std::optional<Graph> graph;
  for (int round = 1; round < 6; ++round) {
    std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    stream.fill(out, round);
    for (MPI_Request& request : requests) {
      if (rank == 0) MPI_Isend(out.data(), bytes, MPI_BYTE, 1, 0, world, &request);
      if (rank == 1) MPI_Recv(in.data(), bytes, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
    }
    if (rank == 1) stream.finish();
    if (round % 2 == 1)
      graph.emplace(stream, [&] { MPI_Allreduce(MPI_IN_PLACE, sum.data(), 4, MPI_INT, MPI_MAX, world); });
    graph.value().replay();
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    stream.fill(out, 0);
    stream.finish();
    EXPECT_TRUE(rank != 1 || same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(round))));
  }
}

// Rank 0's graph gets no further than its MPI_Isend until rank 1 has the message.
TEST_F(Graphs, WorkBetweenASendAndItsWaitDoesNotHoldItUp) {
  std::atomic<bool> open{false};
  out.write(pattern(bytes, 1));
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    if (rank == 1) MPI_Recv(in.data(), bytes, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
    if (rank != 0) return;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(out.data(), bytes, MPI_BYTE, 1, 0, world, &request);
    const auto wait = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    must(cudaLaunchHostFunc(stream, wait, &open));
    wait_on(request);
    stream.fill(out, 0);
  });
  graph.replay();
  if (rank == 1) stream.finish();
  PMPI_Barrier(world);
  open = true;
  open.notify_all();
  stream.finish();
  EXPECT_TRUE(rank != 1 || same(in.read(), pattern(bytes, 1)));
}

TEST_F(Graphs, DestroyingOneFreesItsSlots) {
  if (ferry::settings().device_pool > 4 * MiB) GTEST_SKIP() << "it needs small pools";
  for (int round = 0; round < 60; ++round) {
    const Graph graph(stream, [&] {
      const ferry::EnqueueOn enqueuing(stream);
      EXPECT_EQ(exchange(bytes), MPI_SUCCESS);
    });
    graph.replay();
    stream.finish();
    MPI_Barrier(world);
  }
}

TEST_F(Graphs, AMessageWithOneEndCapturedFailsAtBoth) {
  for (const int length : {8, bytes}) {
    for (const int captor : {0, 1}) {
      for (const bool other_enqueues : {false, true}) {
        int code = MPI_SUCCESS;
        const auto call = [&] {
          const ferry::EnqueueOn enqueuing(
              rank == captor || other_enqueues ? static_cast<cudaStream_t>(stream) : FERRY_NO_STREAM);
          if (rank == 0) code = MPI_Send(out.data(), length, MPI_BYTE, 1, 0, lenient.comm);
          if (rank == 1) code = MPI_Recv(in.data(), length, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE);
        };
        rank == captor ? Graph(stream, call).replay() : call();
        stream.finish();
        EXPECT_EQ(class_of(first_error(rank < 2 ? code : MPI_ERR_OTHER)), MPI_ERR_OTHER)
            << length << ' ' << captor << other_enqueues;
      }
    }
  }
  EXPECT_EQ(exchange(bytes), MPI_SUCCESS);
}

TEST_F(Graphs, ACollectiveThatOneRankCapturesFailsOnAll) {
  for (const int length : {8, bytes}) {
    for (const bool others_enqueue : {false, true}) {
      int code = MPI_SUCCESS;
      const auto call = [&] {
        const ferry::EnqueueOn enqueuing(rank == 0 || others_enqueue ? static_cast<cudaStream_t>(stream)
                                                                     : FERRY_NO_STREAM);
        code = MPI_Allreduce(out.data(), in.data(), length, MPI_UINT8_T, MPI_MAX, lenient.comm);
      };
      rank == 0 ? Graph(stream, call).replay() : call();
      stream.finish();
      EXPECT_EQ(class_of(code), MPI_ERR_OTHER) << length << ' ' << others_enqueue;
    }
  }
}

TEST_F(Graphs, FollowingACapturingStreamIsAnError) {
  const ferry::FollowStream following(stream);
  int code = MPI_SUCCESS;
  const Graph graph(stream, [&] {
    stream.fill(in, 7);
    code = exchange(bytes);
    EXPECT_EQ(class_of(first_error(code)), MPI_ERR_OTHER);
    EXPECT_EQ(class_of(MPI_Bcast(out.data(), 8, MPI_BYTE, 0, lenient.comm)), MPI_ERR_OTHER);
  });
  graph.replay();
  stream.finish();
  EXPECT_TRUE(same(in.read(), Bytes(bytes, 7)));
}

TEST_F(Graphs, AReplayWhosePeerHasNoGraphFails) {
  std::optional<Graph> graph;
  graph.emplace(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    if (rank == 0) MPI_Send(out.data(), bytes, MPI_BYTE, 1, 0, lenient.comm);
    if (rank == 1) MPI_Recv(in.data(), bytes, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE);
  });
  if (rank == 0) graph.reset();
  if (rank != 1) return;
  graph->replay();
  stream.finish();
  int found = 0;
  EXPECT_EQ(class_of(MPI_Iprobe(0, 0, world, &found, MPI_STATUS_IGNORE)), MPI_ERR_OTHER);
}

// `Graph` ends the job if the capture is ruined.
TEST(BesideCapture, OrdinaryCallsWorkAndLeaveItWhole) {
  const Deadline guard = watchdog();
  const Array cell(Memory::device, Bytes(1));
  for (const unsigned kind : {unsigned{cudaStreamNonBlocking}, unsigned{cudaStreamDefault}}) {
    const OwnStream stream(kind);
    for (const std::size_t bytes : one_size_per_route()) {
      const Array out(Memory::device, Bytes(bytes));
      const Array early(Memory::device, Bytes(bytes));
      const Array in(Memory::device, Bytes(bytes));
      const Array largest(Memory::device, Bytes(bytes));
      hold_stream(nullptr);
      must(cudaMemsetAsync(out.data(), 1 + rank, bytes, nullptr));
      std::array<MPI_Request, 2> pending{};
      MPI_Irecv(early.data(), early.size(), MPI_BYTE, previous, 1, world, pending.data());
      MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 1, world, &pending[1]);
      const Graph graph(stream, [&] {
        stream.fill(cell, 7);
        ring(out, in);
        MPI_Barrier(world);
        const auto reduce = [&] {
          MPI_Allreduce(out.data(), largest.data(), out.size(), MPI_UINT8_T, MPI_MAX, world);
        };
        has_flag("--threads") ? std::thread(reduce).join() : reduce();
        MPI_Waitall(2, pending.data(), MPI_STATUSES_IGNORE);
      });
      for (const Array* each : {&early, &in})
        EXPECT_TRUE(same(each->read(), Bytes(bytes, static_cast<std::uint8_t>(1 + previous))));
      EXPECT_TRUE(same(largest.read(), Bytes(bytes, static_cast<std::uint8_t>(ranks))));
    }
  }
}

TEST(Uncapturable, BetweenNodesWithoutThreadsBothEndsAreTold) {
  if (all_can_enqueue()) GTEST_SKIP() << "these ranks can capture their calls";
  const Lenient lenient;
  const Array array(Memory::device, Bytes(100));
  const OwnStream stream;
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    EXPECT_EQ(class_of(MPI_Allreduce(MPI_IN_PLACE, array.data(), 25, MPI_INT, MPI_SUM, lenient.comm)),
              MPI_ERR_OTHER);
    const int code = rank == 0 ? MPI_Send(array.data(), 100, MPI_BYTE, ranks - 1, 0, lenient.comm)
                     : rank == ranks - 1
                         ? MPI_Recv(array.data(), 100, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE)
                         : MPI_ERR_OTHER;
    EXPECT_EQ(class_of(code), MPI_ERR_OTHER);
  });
}

}  // namespace
}  // namespace test
