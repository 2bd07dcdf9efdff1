// The stream that a thread's calls follow.
#include <deque>
#include <thread>

#include "mpi/common.hpp"

namespace test {
namespace {

class Streams : public testing::Test {
 protected:
  Streams() { must(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking)); }
  ~Streams() override { must(cudaStreamDestroy(side)); }

  // A message or a collective, each of which leaves a neighbour's bytes in `in`.
  static void move(int form, const Array& out, const Array& in) {
    if (form == 0) {
      ring(out, in);
    } else {
      MPI_Allreduce(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_MAX, world);
    }
  }

  static void expect_calls_to_wait_for(cudaStream_t stream) {
    for (const std::size_t bytes : one_size_per_route()) {
      const Array out(Memory::device, Bytes(bytes));
      const Array in(Memory::device, Bytes(bytes));
      for (int form = 0; form < 2; ++form) {
        hold_stream(stream);
        must(cudaMemsetAsync(out.data(), 1 + form, bytes, stream));
        must(cudaMemsetAsync(in.data(), 99, bytes, stream));
        move(form, out, in);
        must(cudaStreamSynchronize(stream));
        EXPECT_TRUE(same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(1 + form))));
      }
    }
  }

  // It would hang otherwise. The first round loads Ferry's kernels.
  static void expect_calls_to_pass(cudaStream_t stream) {
    let_mappings_close();
    std::deque<Array> kept;
    for (const std::size_t bytes : one_size_per_route()) {
      const Array& out = kept.emplace_back(Memory::device, Bytes(bytes, 7));
      for (int form = 0; form < 2; ++form) {
        const Array& in = kept.emplace_back(Memory::device, Bytes(bytes));
        move(form, out, in);
        in.write(Bytes(bytes));
        {
          const Blockage blockage(stream);
          move(form, out, in);
        }
        EXPECT_TRUE(same(in.read(), Bytes(bytes, 7)));
      }
    }
  }

  cudaStream_t side = nullptr;
};

TEST_F(Streams, ANamedStreamTakesTheDefaultOnesPlace) {
  const ferry::FollowStream following(side);
  expect_calls_to_wait_for(side);
  expect_calls_to_pass(nullptr);
}

TEST_F(Streams, TheDefaultOneStandsForEveryBlockingStream) {
  const ferry::FollowStream following(nullptr);
  cudaStream_t blocking = nullptr;
  must(cudaStreamCreate(&blocking));
  expect_calls_to_wait_for(blocking);
  must(cudaStreamDestroy(blocking));
}

TEST_F(Streams, WithNoneACallWaitsForNothing) {
  const ferry::FollowStream following(FERRY_NO_STREAM);
  expect_calls_to_pass(nullptr);
  expect_calls_to_pass(side);
}

TEST_F(Streams, ASendThatWaitsForOneHoldsUpNoOtherCommunicator) {
  if (!ferry::settings().helper_thread) GTEST_SKIP() << "without a helper, MPI_Isend itself waits";
  let_mappings_close();
  const Lenient other;
  const Array out(Memory::device, Bytes(64, 7));
  const Array in(Memory::device, Bytes(64));
  move(0, out, in);
  MPI_Request held = MPI_REQUEST_NULL;
  MPI_Request persistent = MPI_REQUEST_NULL;
  MPI_Send_init(&rank, 1, MPI_INT, next, 0, world, &persistent);
  {
    const Blockage blockage(side);
    const ferry::FollowStream following(side);
    MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, other.comm, &held);
    const ferry::FollowStream then(FERRY_NO_STREAM);
    move(0, out, in);
    MPI_Start(&persistent);
    int sender = -1;
    MPI_Recv(&sender, 1, MPI_INT, previous, 0, world, MPI_STATUS_IGNORE);
    MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    EXPECT_EQ(sender, previous);
  }
  MPI_Request_free(&persistent);
  in.write(Bytes(64));
  MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, other.comm, MPI_STATUS_IGNORE);
  MPI_Wait(&held, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), Bytes(64, 7)));
}

TEST_F(Streams, TheChoiceIsTheThreadsAndEndsWithItsScope) {
  void* const at_first = ferry_follow_stream(nullptr);
  {
    const ferry::FollowStream following(side);
    std::thread([&] { EXPECT_EQ(ferry_follow_stream(nullptr), at_first); }).join();
    EXPECT_EQ(ferry_follow_stream(side), side);
  }
  expect_calls_to_wait_for(nullptr);
  ferry_follow_stream(at_first);
}

TEST_F(Streams, TheSettingServesUnchangedPrograms) {
  switch (ferry::settings().stream) {
    case ferry::Followed::none: return expect_calls_to_pass(nullptr);
    case ferry::Followed::per_thread: return expect_calls_to_wait_for(cudaStreamPerThread);
    default: return expect_calls_to_pass(side);
  }
}

}  // namespace
}  // namespace test
