// The send modes and their forms.
#include <chrono>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

class Sends : public testing::Test {
 protected:
  void SetUp() override { MPI_Buffer_attach(attached_.data(), static_cast<int>(attached_.size())); }
  void TearDown() override {
    void* buffer = nullptr;
    int size = 0;
    MPI_Buffer_detach(static_cast<void*>(&buffer), &size);
  }

  // The receive is posted first, as a ready send needs.
  template <class Send>
  static void for_each_route(const Send& send) {
    for (const std::size_t bytes : one_size_per_route()) {
      const Array out(Memory::device, pattern(bytes, seed_of(rank)));
      const Array in(Memory::device, Bytes(bytes));
      MPI_Request receive = MPI_REQUEST_NULL;
      MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, 0, world, &receive);
      MPI_Barrier(world);
      send(out);
      out.write(Bytes(bytes));
      MPI_Wait(&receive, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    }
  }

 private:
  Bytes attached_ = Bytes(4 * one_size_per_route()[2] + 64 * KiB);
};

TEST_F(Sends, BlockingInEveryMode) {
  for (const auto send : {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend}) {
    for_each_route([&](const Array& out) { send(out.data(), out.size(), MPI_BYTE, next, 0, world); });
  }
}

TEST_F(Sends, NonBlockingInEveryMode) {
  for (const auto send : {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend}) {
    for_each_route([&](const Array& out) {
      MPI_Request request = MPI_REQUEST_NULL;
      send(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_EQ(request, MPI_REQUEST_NULL);
    });
  }
}

TEST_F(Sends, PersistentInEveryMode) {
  for (const auto init : {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init}) {
    for_each_route([&](const Array& out) {
      MPI_Request request = MPI_REQUEST_NULL;
      init(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
      MPI_Start(&request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_NE(request, MPI_REQUEST_NULL);
      MPI_Request_free(&request);
    });
  }
}

TEST_F(Sends, PersistentRequestsOutliveTheirTypeAndCommunicator) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, Bytes(bytes));
    const Array in(Memory::host, Bytes(bytes));
    std::array<MPI_Request, 2> requests{};
    {
      const Lenient copy;
      const Type whole = vector_type(2, out.size() / 2, out.size() / 2, MPI_BYTE);
      MPI_Recv_init(in.data(), 1, whole, previous, 0, copy.comm, requests.data());
      MPI_Send_init(out.data(), 1, whole, next, 0, copy.comm, &requests[1]);
    }
    for (int round = 0; round < 3; ++round) {
      out.write(pattern(bytes, seed_of(rank, round)));
      EXPECT_EQ(MPI_Startall(2, requests.data()), MPI_SUCCESS);
      EXPECT_EQ(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE), MPI_SUCCESS);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous, round))));
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}

TEST_F(Sends, SmallAndBufferedOnesNeedNoReceiver) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array array(Memory::device, pattern(bytes, seed_of(rank)));
    (bytes < 100 && ranks > 1 ? MPI_Send : MPI_Bsend)(array.data(), array.size(), MPI_BYTE, next, 0, world);
    MPI_Barrier(world);
    MPI_Recv(array.data(), array.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(previous))));
  }
}

TEST_F(Sends, SynchronousOnesWaitForTheReceiveEvenIfProbed) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    for (const std::size_t bytes : {std::size_t{8}, std::size_t{96}, one_size_per_route()[1]}) {
      const Array out(memory, pattern(bytes, seed_of(rank)));
      const Array in(Memory::host, Bytes(bytes));
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Issend(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
      MPI_Probe(previous, 0, world, MPI_STATUS_IGNORE);
      MPI_Barrier(world);
      std::this_thread::sleep_for(3ms);
      int done = 0;
      for (int look = 0; look < 10; ++look) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      EXPECT_EQ(done, 0) << bytes << " bytes from " << memory;
      MPI_Barrier(world);
      MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    }
  }
}

TEST_F(Sends, Replace) {
  for (const Memory memory : all_memory) {
    for (const std::size_t bytes : one_size_per_route()) {
      const Array array(rank % 2 == 0 ? memory : Memory::device, pattern(bytes, seed_of(rank)));
      MPI_Status status;
      MPI_Sendrecv_replace(array.data(), array.size(), MPI_BYTE, next, 1, MPI_ANY_SOURCE, MPI_ANY_TAG, world,
                           &status);
      EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(previous)))) << memory;
      EXPECT_EQ(status.MPI_SOURCE, previous);
    }
  }
}

TEST_F(Sends, ToAndFromNobody) {
  const Array array(Memory::device, pattern(64 * KiB, 1));
  std::array<MPI_Status, 4> statuses{};
  std::array<MPI_Request, 2> requests{};
  MPI_Send(array.data(), array.size(), MPI_BYTE, MPI_PROC_NULL, 0, world);
  MPI_Irecv(array.data(), array.size(), MPI_BYTE, MPI_PROC_NULL, 0, world, requests.data());
  MPI_Recv_init(array.data(), array.size(), MPI_BYTE, MPI_PROC_NULL, 0, world, &requests[1]);
  MPI_Start(&requests[1]);
  MPI_Waitall(2, requests.data(), statuses.data());
  MPI_Request_free(&requests[1]);
  MPI_Recv(array.data(), array.size(), MPI_BYTE, MPI_PROC_NULL, 0, world, &statuses[2]);
  MPI_Sendrecv_replace(array.data(), array.size(), MPI_BYTE, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, world,
                       &statuses[3]);
  for (const MPI_Status& status : statuses) {
    EXPECT_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
    EXPECT_EQ(status.MPI_TAG, MPI_ANY_TAG);
    EXPECT_EQ(count_of(status), 0);
  }
  EXPECT_TRUE(same(array.read(), pattern(64 * KiB, 1)));
}

void check_pair(MPI_Comm comm, int peer, int peer_in_world) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array array(Memory::device, pattern(bytes, seed_of(rank)));
    MPI_Status status;
    MPI_Sendrecv_replace(array.data(), array.size(), MPI_BYTE, peer, 0, MPI_ANY_SOURCE, 0, comm, &status);
    EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(peer_in_world))));
    EXPECT_EQ(status.MPI_SOURCE, peer);
  }
}

TEST_F(Sends, OnOtherCommunicators) {
  check_pair(MPI_COMM_SELF, 0, rank);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(world, 0, -rank, &comm);
  check_pair(comm, rank, ranks - 1 - rank);
  MPI_Comm_free(&comm);
  if ((rank ^ 1) >= ranks) return;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, world, rank ^ 1, 5, &comm);
  check_pair(comm, 0, rank ^ 1);
  MPI_Comm_free(&comm);
}

#if MPI_VERSION >= 4
TEST_F(Sends, LargeCountFormsAndIsendrecv) {
  for_each_route([](const Array& out) { MPI_Send_c(out.data(), out.size(), MPI_BYTE, next, 0, world); });
  const std::size_t bytes = one_size_per_route()[2];
  const Array array(rank == 0 ? Memory::device : Memory::host, pattern(bytes, seed_of(rank)));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isendrecv_replace_c(array.data(), array.size(), MPI_BYTE, next, 1, previous, 1, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(previous))));
}
#endif

}  // namespace
}  // namespace test
