// Waiting, testing, cancelling and freeing.
#include <deque>
#include <functional>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

// Host and GPU sends and receives in one array, among null, inactive and collective requests.
class Mixed {
 public:
  Mixed() {
    for (const std::size_t bytes : one_size_per_route()) {
      for (const Memory memory : {Memory::host, Memory::device}) {
        const int tag = static_cast<int>(in_.size());
        const Array& in = in_.emplace_back(rank == 1 ? Memory::host : memory, Bytes(bytes));
        const Array& out = out_.emplace_back(memory, pattern(bytes, seed_of(rank, tag)));
        MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, tag, world, &requests.emplace_back());
        MPI_Isend(out.data(), out.size(), MPI_BYTE, next, tag, world, &requests.emplace_back());
      }
    }
    MPI_Ibarrier(world, &requests.emplace_back());
    completions_.resize(requests.size());
    requests.push_back(MPI_REQUEST_NULL);
    MPI_Recv_init(in_.back().data(), 1, MPI_BYTE, 0, 0, world, &requests.emplace_back());
  }
  Mixed(const Mixed&) = delete;
  Mixed& operator=(const Mixed&) = delete;

  ~Mixed() {
    EXPECT_EQ(completions_, std::vector<int>(completions_.size(), 1));
    EXPECT_EQ(std::ranges::count(requests, MPI_REQUEST_NULL), size() - 1);
    MPI_Request_free(&requests.back());
  }

  void completed(int index, const MPI_Status& status) {
    const auto at = static_cast<std::size_t>(index);
    ++completions_.at(at);
    if (at % 2 != 0 || at / 2 >= in_.size()) return;
    const Array& in = in_[at / 2];
    EXPECT_EQ(status.MPI_SOURCE, previous);
    EXPECT_EQ(status.MPI_TAG, index / 2);
    EXPECT_EQ(count_of(status), in.size());
    EXPECT_TRUE(same(in.read(), pattern(static_cast<std::size_t>(in.size()), seed_of(previous, index / 2))));
  }

  int size() const { return static_cast<int>(requests.size()); }
  int active() const { return static_cast<int>(completions_.size()); }

  std::vector<MPI_Request> requests;
  std::array<MPI_Status, 16> statuses{};
  std::array<int, 16> indices{};

 private:
  std::deque<Array> in_, out_;
  std::vector<int> completions_;
};

TEST(Requests, WaitTestAndGetStatus) {
  for (int form = 0; form < 3; ++form) {
    Mixed m;
    for (int i = m.active() - 1; i >= 0; --i) {
      MPI_Request* request = &m.requests[static_cast<std::size_t>(i)];
      MPI_Status status;
      if (form == 0) MPI_Wait(request, &status);
      for (int done = 0; form == 1 && done == 0;) MPI_Test(request, &done, &status);
      for (int done = 0; form == 2 && done == 0;) MPI_Request_get_status(*request, &done, &status);
      m.completed(i, status);
      EXPECT_EQ(*request == MPI_REQUEST_NULL, form != 2);
      MPI_Wait(request, MPI_STATUS_IGNORE);
    }
  }
}

TEST(Requests, All) {
  for (const bool block : {true, false}) {
    Mixed m;
    const auto before = m.requests;
    m.statuses[0].MPI_ERROR = MPI_ERR_OTHER;
    if (block) MPI_Waitall(m.size(), m.requests.data(), m.statuses.data());
    for (int done = 0; !block && done == 0;) {
      EXPECT_TRUE(m.requests == before);
      MPI_Testall(m.size(), m.requests.data(), &done, m.statuses.data());
    }
    EXPECT_EQ(m.statuses[0].MPI_ERROR, MPI_SUCCESS);
    for (int i = 0; i < m.active(); ++i) m.completed(i, m.statuses.at(static_cast<std::size_t>(i)));
  }
}

TEST(Requests, Any) {
  for (const bool block : {true, false}) {
    Mixed m;
    for (int index = 0; index != MPI_UNDEFINED;) {
      MPI_Status status;
      if (block) MPI_Waitany(m.size(), m.requests.data(), &index, &status);
      for (int done = 0; !block && done == 0;)
        MPI_Testany(m.size(), m.requests.data(), &index, &done, &status);
      if (index != MPI_UNDEFINED) m.completed(index, status);
    }
  }
}

TEST(Requests, Some) {
  for (const auto some : {MPI_Waitsome, MPI_Testsome}) {
    Mixed m;
    for (int count = 0; count != MPI_UNDEFINED;) {
      some(m.size(), m.requests.data(), &count, m.indices.data(), m.statuses.data());
      for (std::size_t i = 0; std::cmp_less(i, count); ++i) m.completed(m.indices.at(i), m.statuses.at(i));
    }
  }
}

TEST(Requests, ACancelledReceiveLeavesItsBufferAndTheNextMessage) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    for (const std::size_t bytes : one_size_per_route()) {
      const Array array(memory, pattern(bytes, seed_of(rank)));
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Irecv(array.data(), array.size(), MPI_BYTE, previous, 0, world, &request);
      MPI_Cancel(&request);
      MPI_Status status;
      MPI_Wait(&request, &status);
      int cancelled = 0;
      MPI_Test_cancelled(&status, &cancelled);
      EXPECT_EQ(cancelled, 1);
      MPI_Barrier(world);
      MPI_Sendrecv_replace(array.data(), array.size(), MPI_BYTE, next, 0, previous, 0, world,
                           MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(previous))));
    }
  }
}

TEST(Requests, CancellingComesTooLateForAMatchedMessage) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank)));
    const Array in(Memory::device, Bytes(bytes));
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, 0, world, requests.data());
    MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, world, &requests[1]);
    MPI_Sendrecv(nullptr, 0, MPI_BYTE, next, 0, nullptr, 0, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    for (MPI_Request& request : requests) MPI_Cancel(&request);
    std::array<MPI_Status, 2> statuses{};
    MPI_Waitall(2, requests.data(), statuses.data());
    for (const MPI_Status& status : statuses) {
      int cancelled = 1;
      MPI_Test_cancelled(&status, &cancelled);
      EXPECT_EQ(cancelled, 0);
    }
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
  }
}

TEST(Requests, AFreedSendStillArrives) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank)));
    const Array in(Memory::device, Bytes(bytes));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, world, &request);
    MPI_Request_free(&request);
    EXPECT_EQ(request, MPI_REQUEST_NULL);
    MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    MPI_Barrier(world);
  }
}

TEST(Requests, AFreedSmallHostReceiveIsFilledWhenALaterMessageArrives) {
  std::int64_t in = -1;
  const std::int64_t out = rank;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&in, 1, MPI_INT64_T, previous, 0, world, &request);
  MPI_Request_free(&request);
  MPI_Send(&out, 1, MPI_INT64_T, next, 0, world);
  MPI_Sendrecv(nullptr, 0, MPI_BYTE, next, 0, nullptr, 0, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  EXPECT_EQ(in, previous);
}

TEST(Requests, HandlesAreTheHostMpis) {
  const Array array(Memory::device, Bytes(8));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(array.data(), array.size(), MPI_BYTE, rank, 0, world, &request);
#ifdef MPI_ABI_VERSION
  request = MPI_Request_fromint(MPI_Request_toint(request));
#else
  request = MPI_Request_f2c(MPI_Request_c2f(request));
#endif
  MPI_Send(pattern(8, 1).data(), 8, MPI_BYTE, rank, 0, world);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(array.read(), pattern(8, 1)));
}

// One side is in a call that Ferry does not even wrap.
TEST(Requests, MoveWhileTheirOwnerIsElsewhere) {
  const std::size_t bytes = one_size_per_route()[2];
  for (const Memory memory : {Memory::device, Memory::host}) {
    for (int absent = 0; absent < 2 && ranks > 1; ++absent) {
      const Array array(rank == 0 ? Memory::device : memory, pattern(bytes, seed_of(rank)));
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank == 0) MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
      if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
      if (rank != absent) MPI_Wait(&request, MPI_STATUS_IGNORE);
      const Lenient copy;
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(rank == 1 ? 0 : rank))));
    }
  }
}

// Rank 1 reaches the callback's barrier only once rank 0's helper has served its receive.
TEST(Requests, ACallbackOfAFreedCommunicatorMayBlock) {
  if (ranks != 2) GTEST_SKIP() << "needs two ranks";
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm comm = MPI_COMM_NULL;
  const auto meet = [](MPI_Comm, int, void*, void*) { return MPI_Barrier(world); };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet, &key, nullptr);
  MPI_Comm_dup(world, &comm);
  MPI_Comm_set_attr(comm, key, nullptr);
  const Array array(Memory::device, pattern(one_size_per_route()[2], seed_of(rank)));
  std::array<MPI_Request, 2> requests{};
  if (rank == 0) {
    MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, requests.data());
    MPI_Irecv(nullptr, 0, MPI_BYTE, 1, 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Wait(requests.data(), MPI_STATUS_IGNORE);
  } else {
    MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, comm);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    MPI_Recv(array.data(), array.size(), MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
  }
  MPI_Comm_free_keyval(&key);
  EXPECT_TRUE(same(array.read(), pattern(one_size_per_route()[2], seed_of(0))));
}

TEST(Threads, OneMayCancelWhatAnotherWaitsFor) {
  int unused = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&unused, 1, MPI_INT, rank, 77, world, &request);
  std::thread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(MPI_Cancel(&request), MPI_SUCCESS);
  });
  int index = -1;
  int cancelled = 0;
  MPI_Status status;
  MPI_Waitany(1, &request, &index, &status);
  canceller.join();
  MPI_Test_cancelled(&status, &cancelled);
  EXPECT_EQ(cancelled, 1);
}

// Each ends far from the one before, where the wait looks first.
TEST(Requests, WaitanyFindsEachOfALongArray) {
  constexpr int count = 401, step = 173;
  for (const Memory memory : {Memory::host, Memory::device}) {
    const Array in(memory, Bytes(count * sizeof(int)));
    std::vector<MPI_Request> requests(count);
    std::vector<int> tags(count);
    for (int tag = 0; tag < count; ++tag)
      MPI_Irecv(in.data() + as_size(tag) * sizeof(int), 1, MPI_INT, rank, tags[as_size(tag)] = tag, world,
                &requests[as_size(tag)]);
    for (int sent = 0; sent < count; ++sent) {
      const int tag = sent * step % count;
      int index = MPI_UNDEFINED;
      MPI_Send(&tag, 1, MPI_INT, rank, tag, world);
      MPI_Waitany(count, requests.data(), &index, MPI_STATUS_IGNORE);
      EXPECT_EQ(index, tag);
    }
    EXPECT_TRUE(same(in.read(), bytes_of(tags)));
  }
}

}  // namespace
}  // namespace test
