// Transfers finish whatever the other end is doing, and no non-blocking call waits for a stream.
#include <thread>

#include "mpi/common.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

template <class Holds>
bool comes_true(const Holds& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(2ms)) {
    if (holds()) return true;
  }
  return false;
}

bool has_completed(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

void split_and_free() {
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(world, 0, rank, &part);
  MPI_Comm_free(&part);
}

void sum_on_host() {
  int one = 1;
  MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, world);
}

const std::map<std::string, void (*)()> blocking_calls{{"MPI_Barrier", [] { MPI_Barrier(world); }},
                                                       {"MPI_Comm_split", split_and_free},
                                                       {"MPI_Allreduce", sum_on_host}};

class Progress : public testing::Test {
 protected:
  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
  }

  // The last is more than the small pools hold.
  static std::array<std::size_t, 4> sizes() {
    const auto usual = one_size_per_route();
    return {usual[0], usual[1], usual[2], 3 * MiB};
  }

  // Rank 0 sends to rank 1. One of them starts its end and enters `call`, which the other does only once its
  // own end is complete.
  static void transfer_during(void (*call)(), int blocked, Memory from, Memory to, std::size_t bytes) {
    const Array array(rank == 0 ? from : to, rank == 0 ? pattern(bytes, 1) : Bytes(bytes));
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank != blocked) std::this_thread::sleep_for(2ms);
    if (rank == 0) MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
    if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
    if (rank != blocked) MPI_Wait(&request, MPI_STATUS_IGNORE);
    call();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(rank != 1 || same(array.read(), pattern(bytes, 1)));
  }

  static void check_with_blocked(int blocked) {
    using enum Memory;
    for (const auto& [name, call] : blocking_calls) {
      for (const auto& [from, to] :
           {std::pair{device, device}, {device, host}, {pinned, pool}, {pinned, pinned}}) {
        for (const std::size_t bytes : sizes()) {
          SCOPED_TRACE(testing::Message() << name << ", " << bytes << " B from " << from << " to " << to);
          transfer_during(call, blocked, from, to, bytes);
        }
      }
    }
  }

  const Deadline guard = watchdog();
};

TEST_F(Progress, WhileTheSenderIsInAnotherCall) { check_with_blocked(0); }

TEST_F(Progress, WhileTheReceiverIsInAnotherCall) { check_with_blocked(1); }

TEST_F(Progress, WhileTheSenderOnlyTestsNowAndThen) {
  const std::size_t bytes = sizes()[2];
  const Array array(Memory::device, rank == 0 ? pattern(bytes, 1) : Bytes(bytes));
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
  if (rank == 0) {
    std::this_thread::sleep_for(10ms);
    MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
    EXPECT_TRUE(comes_true([&] { return has_completed(request); }));
  }
  MPI_Barrier(world);
  wait_on(request);
  EXPECT_TRUE(rank > 1 || same(array.read(), pattern(bytes, 1)));
}

TEST_F(Progress, AProbeDoesNotCompleteASynchronousSendHoweverLongItIsTested) {
  const Array array(Memory::device, Bytes(sizes()[2]));
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Issend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
  if (rank == 1) MPI_Probe(0, 0, world, MPI_STATUS_IGNORE);
  MPI_Barrier(world);
  bool completed = false;
  for (const double start = MPI_Wtime(); rank == 0 && MPI_Wtime() < start + 0.1;)
    completed = has_completed(request);
  EXPECT_FALSE(completed);
  MPI_Barrier(world);
  if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
  if (rank == 0) wait_on(std::exchange(request, MPI_REQUEST_NULL));
  MPI_Barrier(world);
  wait_on(request);
}

// The barrier lets the host MPI match the message. After it, neither rank makes a call until the data is
// there.
TEST_F(Progress, AMatchedTransferFinishesWhileBothRanksCompute) {
  if (!same_node(0, 1) && !helper_calls_mpi) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
  for (const Memory to : {Memory::device, Memory::pool}) {
    const std::size_t bytes = sizes().back();
    const Array array(rank == 0 ? Memory::device : to, Bytes(bytes));
    const Array source(Memory::pinned, pattern(bytes, 1));
    const std::string done = scratch_path(world);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) hold_stream(nullptr);
    if (rank == 0) must(cudaMemcpyAsync(array.data(), source.data(), bytes, cudaMemcpyDefault));
    if (rank == 0) MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
    if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
    // It comes behind the message, which a barrier need not.
    if (rank == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 1, world);
    if (rank == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 1, world, MPI_STATUS_IGNORE);
    if (rank == 1) {
      EXPECT_TRUE(comes_true([&] { return array.read() == source.read(); })) << to;
      std::ofstream(done) << "done";
    }
    EXPECT_TRUE(rank != 0 || comes_true([&] { return std::remove(done.c_str()) == 0; }));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(world);
  }
}

// A Blockage fails its test if it is waited for.
class BusyStream : public testing::Test {
 protected:
  void SetUp() override {
    if (!ferry::settings().helper_thread) GTEST_SKIP() << "needs a helper";
    let_mappings_close();
    ring(out, in);
  }

  // The data is written only once the calls have returned.
  void start_behind_stream(const std::function<void()>& calls) const {
    const Blockage blockage(nullptr);
    must(cudaMemsetAsync(out.data(), 1, as_size(out.size())));
    calls();
  }

  const Deadline guard = watchdog();
  const Array out{Memory::device, Bytes(64)}, in{Memory::device, Bytes(64)};
};

TEST_F(BusyStream, HostSendsReturnAndKeepTheirPlaceBehindAGpuSend) {
  const Bytes second(64, 2);
  const Bytes third(64, 3);
  std::array<MPI_Request, 3> requests{};
  MPI_Send_init(third.data(), 64, MPI_BYTE, next, 0, world, &requests[2]);
  start_behind_stream([&] {
    MPI_Isend(out.data(), 64, MPI_BYTE, next, 0, world, requests.data());
    MPI_Isend(second.data(), 64, MPI_BYTE, next, 0, world, &requests[1]);
    MPI_Start(&requests[2]);
  });
  for (std::uint8_t place = 1; place <= 3; ++place) {
    MPI_Recv(in.data(), 64, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), Bytes(64, place)));
  }
  MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
  MPI_Request_free(&requests[2]);
}

TEST_F(BusyStream, ABufferedSendReturns) {
  Bytes room(KiB);
  MPI_Buffer_attach(room.data(), static_cast<int>(room.size()));
  MPI_Request request = MPI_REQUEST_NULL;
  start_behind_stream([&] { MPI_Ibsend(out.data(), 64, MPI_BYTE, next, 0, world, &request); });
  MPI_Recv(in.data(), 64, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  wait_on(request);
  EXPECT_TRUE(same(in.read(), Bytes(64, 1)));
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

TEST_F(BusyStream, SmallCollectivesReturnAndKeepTheirOrder) {
  const Array on_host(Memory::host, repeated(2, 16));
  std::array<MPI_Request, 3> requests{};
  start_behind_stream([&] {
    MPI_Iallreduce(out.data(), in.data(), 64, MPI_UINT8_T, MPI_SUM, world, requests.data());
    requests[1] = iallreduce_sum(on_host, world);
    MPI_Ibarrier(world, &requests[2]);
  });
  MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(same(in.read(), Bytes(64, static_cast<std::uint8_t>(ranks))));
  EXPECT_TRUE(same(on_host.read(), repeated(2 * ranks, 16)));
}

TEST_F(BusyStream, AFileWriteReturns) {
  MPI_File file = open_scratch(world, scratch_path(world));
  for (const int atomic : {0, 1}) {
    MPI_File_set_atomicity(file, atomic);
    for (const std::size_t bytes : {std::size_t{64}, MiB}) {
      const Array array(Memory::device, Bytes(bytes));
      const auto value = static_cast<std::uint8_t>(atomic + 1);
      const MPI_Offset offset = MPI_Offset{array.size()} * rank;
      MPI_Request request = MPI_REQUEST_NULL;
      start_behind_stream([&] {
        must(cudaMemsetAsync(array.data(), value, bytes));
        MPI_File_iwrite_at(file, offset, array.data(), array.size(), MPI_BYTE, &request);
      });
      wait_on(request);
      Bytes written(bytes);
      MPI_File_read_at(file, offset, written.data(), array.size(), MPI_BYTE, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(written, Bytes(bytes, value))) << atomic;
      MPI_Barrier(world);
    }
  }
  MPI_File_close(&file);
}

}  // namespace
}  // namespace test
