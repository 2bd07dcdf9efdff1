// Over tests/fakes/aware_mpi.cpp. Ranks 0 and 1 share a node, and rank 2 is on another.
#include <dlfcn.h>

#include "harness/simulator.hpp"
#include "mpi/enqueuing.hpp"

namespace test {
namespace {

class NativeBlocking : public testing::Test {
 protected:
  // Since it was last asked, with GPU memory.
  static int blocking_calls_of_host_mpi() {
    return std::exchange(*static_cast<int*>(dlsym(RTLD_DEFAULT, "fake_aware_blocking_calls")), 0);
  }

  void SetUp() override {
    blocking_calls_of_host_mpi();
    must(cudaDeviceSynchronize());
  }

  int receive(int source, MPI_Status* status = MPI_STATUS_IGNORE) const {
    return MPI_Recv(in.data(), in.size(), MPI_BYTE, source, MPI_ANY_TAG, lenient.comm, status);
  }

  const Deadline guard = watchdog();
  const Lenient lenient;
  const std::size_t bytes = one_size_per_route()[2];
  const Array out{Memory::device, pattern(bytes, seed_of(rank))}, in{Memory::device, Bytes(bytes)};
};

// Under MPS. These must be the ranks' first calls on GPU buffers.
TEST_F(NativeBlocking, TheFirstCallLoadsTheKernels) {
  if (rank == 0) MPI_Send(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm);
  if (rank != 2) return;
  static std::atomic<bool> loaded;
  set_driver_hook([](const char* call) {
    if (std::string_view(call) == "cuModuleLoadData") loaded = true;
  });
  receive(0);
  set_driver_hook(nullptr);
  EXPECT_EQ(blocking_calls_of_host_mpi(), 1);
  EXPECT_TRUE(loaded);
}

TEST_F(NativeBlocking, CallsAreTheHostMpisOwn) {
  const RoutesTaken routes(rank == 0 ? "sent" : "received");
  if (rank == 1) return;
  for (const auto send : {MPI_Send, MPI_Ssend}) {
    MPI_Status status{};
    EXPECT_EQ(
        rank == 0 ? send(out.data(), out.size() - 1, MPI_BYTE, 2, 7, lenient.comm) : receive(0, &status),
        MPI_SUCCESS);
    EXPECT_EQ(blocking_calls_of_host_mpi(), 1);
    if (rank == 0) continue;
    Bytes expected = pattern(bytes, seed_of(0));
    expected.back() = 0;
    EXPECT_TRUE(same(in.read(), expected));
    EXPECT_EQ(std::tuple(status.MPI_SOURCE, status.MPI_TAG, count_of(status)),
              std::tuple(0, 7, in.size() - 1));
    must(cudaMemset(in.data(), 0, bytes));
    must(cudaDeviceSynchronize());
  }
  EXPECT_EQ(routes.names(), "native");
}

// 96 bytes are as long as the notice of a failed send.
TEST_F(NativeBlocking, AReceiveTakesAShorterMessageOfAnyLength) {
  if (rank == 1) return;
  Bytes expected(bytes);
  for (const int length : {0, 1, 95, 96, 97}) {
    const Bytes sent = pattern(length, length);
    if (rank == 0) {
      MPI_Send(sent.data(), length, MPI_BYTE, 2, length, lenient.comm);
      continue;
    }
    const auto before = ferry_counter("received.native");
    MPI_Status status{};
    EXPECT_EQ(receive(0, &status), MPI_SUCCESS);
    EXPECT_EQ(blocking_calls_of_host_mpi(), 1);
    EXPECT_EQ(ferry_counter("received.native") - before, length > 0 ? 1 : 0);
    EXPECT_EQ(std::tuple(status.MPI_TAG, count_of(status)), std::tuple(length, length));
    std::ranges::copy(sent, expected.begin());
    EXPECT_TRUE(same(in.read(), expected));
  }
}

TEST_F(NativeBlocking, AReceiveOfALongerMessageIsTruncated) {
  if (rank == 0) MPI_Send(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm);
  if (rank != 2) return;
  EXPECT_EQ(class_of(MPI_Recv(in.data(), in.size() - 8, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE)),
            MPI_ERR_TRUNCATE);
  EXPECT_EQ(blocking_calls_of_host_mpi(), 1);
}

TEST_F(NativeBlocking, AnArrayThatRunsPastItsAllocationNeverReachesTheHostMpi) {
  constexpr int count = 8 << 20;
  if (rank == 0) {
    EXPECT_EQ(class_of(MPI_Send(out.data(), count, MPI_BYTE, 2, 0, lenient.comm)), MPI_ERR_BUFFER);
  } else if (rank == 2) {
    EXPECT_EQ(class_of(MPI_Recv(in.data(), count, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE)),
              MPI_ERR_BUFFER);
  }
  EXPECT_EQ(blocking_calls_of_host_mpi(), 0);
}

TEST_F(NativeBlocking, AnExchangeStillReceivesIfTheHostMpiRefusesItsSend) {
  if (rank == 2) MPI_Ssend(out.data(), out.size(), MPI_BYTE, 0, 0, lenient.comm);
  if (rank != 0) return;
  void*& refused = *static_cast<void**>(dlsym(RTLD_DEFAULT, "fake_aware_refused"));
  refused = out.data();
  EXPECT_EQ(class_of(MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, 2, 0, in.data(), in.size(), MPI_BYTE, 2,
                                  0, lenient.comm, MPI_STATUS_IGNORE)),
            MPI_ERR_INTERN);
  refused = nullptr;
  EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(2))));
}

TEST_F(NativeBlocking, CallsFollowTheDefaultStream) {
  hold_stream(nullptr);
  must(cudaMemsetAsync(out.data(), 1, bytes));
  if (rank == 2) hold_stream(nullptr);
  must(cudaMemsetAsync(in.data(), 2, bytes));
  if (rank == 0) MPI_Send(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm);
  if (rank == 2) receive(0);
  must(cudaDeviceSynchronize());
  EXPECT_TRUE(same(in.read(), Bytes(bytes, rank == 2 ? 1 : 2)));
}

// The first follows a busy stream, and the second an idle one.
TEST_F(NativeBlocking, ASendKeepsItsPlaceBehindAQueuedOne) {
  const Array earlier(Memory::device, Bytes(bytes, 1));
  if (rank == 0) {
    const OwnStream busy;
    Blockage blockage(busy);
    MPI_Request first = MPI_REQUEST_NULL;
    {
      const ferry::FollowStream following(busy);
      MPI_Isend(earlier.data(), earlier.size(), MPI_BYTE, 2, 0, lenient.comm, &first);
    }
    const Deadline opening(std::chrono::seconds(1), [&] { blockage.open(); });
    MPI_Send(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm);
    blockage.open();
    wait_on(first);
  }
  if (rank != 2) return;
  for (const Bytes& expected : {Bytes(bytes, 1), pattern(bytes, seed_of(0))}) {
    receive(0);
    EXPECT_TRUE(same(in.read(), expected));
  }
}

// Rank 2 lets rank 0 go on only once rank 1's message to rank 0, which takes a ticket, has been delivered.
TEST_F(NativeBlocking, ABlockedRankStillServesItsNode) {
  for (const bool sends : {true, false}) {
    const Array on_host(Memory::host, Bytes(bytes));
    if (rank == 0) {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Irecv(on_host.data(), on_host.size(), MPI_BYTE, 1, 0, world, &request);
      sends ? MPI_Ssend(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm) : receive(2);
      wait_on(request);
      EXPECT_TRUE(same(on_host.read(), pattern(bytes, seed_of(1))));
    } else if (rank == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      MPI_Send(out.data(), out.size(), MPI_BYTE, 0, 0, world);
      MPI_Send(nullptr, 0, MPI_BYTE, 2, 0, world);
    } else {
      MPI_Recv(nullptr, 0, MPI_BYTE, 1, 0, world, MPI_STATUS_IGNORE);
      sends ? receive(0) : MPI_Send(out.data(), out.size(), MPI_BYTE, 0, 0, lenient.comm);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(0))));
    }
    MPI_Barrier(world);
  }
}

#if MPI_VERSION >= 4
// A session's other threads may queue sends, which the helper may not post. That lasts, so this comes last.
TEST_F(NativeBlocking, CallsBesideASessionArePolled) {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  if (rank == 0) MPI_Ssend(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm);
  if (rank == 2) receive(0);
  EXPECT_TRUE(rank != 2 || same(in.read(), pattern(bytes, seed_of(0))));
  EXPECT_EQ(blocking_calls_of_host_mpi(), 0);
  MPI_Session_finalize(&session);
}
#endif

// Run with FERRY_SIM_FAIL=cuStreamQuery on rank 0.
using NativeFailure = NativeBlocking;

TEST_F(NativeFailure, OfASendFailsItsBlockedReceive) {
  if (rank == 1) return;
  MPI_Status status{};
  EXPECT_EQ(class_of(rank == 0 ? MPI_Send(out.data(), out.size(), MPI_BYTE, 2, 0, lenient.comm)
                               : receive(0, &status)),
            MPI_ERR_OTHER);
  EXPECT_EQ(count_of(status), 0);
  EXPECT_EQ(blocking_calls_of_host_mpi(), rank == 0 ? 0 : 1);
}

}  // namespace
}  // namespace test
