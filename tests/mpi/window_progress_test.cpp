// A window's target answers whatever call it is in, and its origin waits for no stream.
#include "harness/window.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

class WindowProgress : public WindowTest {
 protected:
  const Deadline guard = watchdog();
};

MPI_Comm part_of_world(bool member) {
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(world, member ? 0 : MPI_UNDEFINED, rank, &part);
  return part;
}

void tell(int other) { MPI_Send(nullptr, 0, MPI_BYTE, other, 0, world); }
void hear(int other) { MPI_Recv(nullptr, 0, MPI_BYTE, other, 0, world, MPI_STATUS_IGNORE); }

// Rank 1 lets the target, rank 2, out of their barrier only once the origin is done.
TEST_F(WindowProgress, ATargetAnswersInABarrierWithARankOutsideTheWindow) {
  if (ranks != 3 || !ferry::settings().helper_thread) GTEST_SKIP() << "needs three ranks with helpers";
#ifndef OPEN_MPI
  if (!same_node(0, 2) && !helper_calls_mpi) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
#endif
  MPI_Comm pair = part_of_world(rank != 1);
  MPI_Comm waiting = part_of_world(rank != 0);
  const Array array(Memory::device, Bytes(100000, rank == 0 ? 3 : 1));
  MPI_Win window = MPI_WIN_NULL;
  if (rank != 1) MPI_Win_create(array.data(), array.size(), 1, MPI_INFO_NULL, pair, &window);
  if (rank == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Accumulate(array.data(), array.size(), MPI_INT8_T, 1, 0, array.size(), MPI_INT8_T, MPI_SUM, window);
    MPI_Win_unlock(1, window);
    tell(1);
  }
  if (rank == 1) hear(0);
  if (rank != 0) MPI_Barrier(waiting);
  if (rank != 1) MPI_Win_free(&window);
  EXPECT_TRUE(rank != 2 || same(array.read(), Bytes(100000, 4)));
  for (MPI_Comm* comm : {&pair, &waiting}) {
    if (*comm != MPI_COMM_NULL) MPI_Comm_free(comm);
  }
}

TEST_F(WindowProgress, ALockFromBeforeTheFirstGpuMemoryKeepsOthersOut) {
  if (ranks == 1 || !ferry::settings().helper_thread) GTEST_SKIP() << "needs a second rank with a helper";
  const Array array(Memory::device, Bytes(64));
  const Window window(Memory::host, Bytes(8), Window::Flavor::dynamic);
  MPI_Aint address = 0;
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    tell(1);
    MPI_Recv(&address, 1, MPI_AINT, 1, 0, world, MPI_STATUS_IGNORE);
    for (const Bytes& contents : {Bytes(64, 1), Bytes(64, 2)}) {
      MPI_Put(contents.data(), 64, MPI_BYTE, 1, address, 64, MPI_BYTE, window);
      MPI_Win_flush(1, window);
      if (contents[0] == 1) tell(1);
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    }
    MPI_Win_unlock(1, window);
  } else if (rank == 1) {
    hear(0);
    MPI_Win_attach(window, array.data(), array.size());
    MPI_Get_address(array.data(), &address);
    MPI_Send(&address, 1, MPI_AINT, 0, 0, world);
    hear(0);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    EXPECT_TRUE(same(array.read(), Bytes(64, 2)));
    MPI_Win_unlock(1, window);
    MPI_Win_detach(window, array.data());
  }
}

TEST_F(WindowProgress, TheFirstGpuMemoryIsAttachedUnderALockThatAnotherRankWaitsFor) {
  if (ranks == 1 || !ferry::settings().helper_thread) GTEST_SKIP() << "needs a second rank with a helper";
  const Array array(Memory::device, Bytes(8));
  const Window window(Memory::host, Bytes(8), Window::Flavor::dynamic);
  const int waiter = ranks - 1;
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    tell(waiter);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    EXPECT_EQ(MPI_Win_attach(window, array.data(), array.size()), MPI_SUCCESS);
    window.array().write(Bytes(8, 1));
    MPI_Win_unlock(0, window);
    MPI_Win_detach(window, array.data());
  } else if (rank == waiter) {
    Bytes got(8);
    hear(0);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(got.data(), 8, MPI_BYTE, 0, window.at(0), 8, MPI_BYTE, window);
    MPI_Win_unlock(0, window);
    EXPECT_TRUE(same(got, Bytes(8, 1)));
  }
}

// A Blockage fails its test if it is waited for. The longer size goes in chunks under a lock.
TEST_F(WindowProgress, CallsOnAHostWindowReturnBehindABusyStream) {
  let_mappings_close();
  for (const Epoch epoch : all_epochs) {
    for (const int bytes : {64, 1 << 20}) {
      SCOPED_TRACE(testing::Message() << bytes << " B, epoch " << int(epoch));
      const Window window(Memory::host, Bytes(2 * as_size(bytes), 7));
      const Array out(Memory::device, Bytes(as_size(bytes)));
      const Array in(Memory::device, Bytes(as_size(bytes)));
      window.during(epoch, [&] {
        const Blockage blockage(nullptr);
        must(cudaMemsetAsync(out.data(), 1, as_size(bytes)));
        must(cudaMemsetAsync(in.data(), 1, as_size(bytes)));
        const Type whole = vector_type(1, bytes, bytes, MPI_BYTE);
        MPI_Put(out.data(), 1, whole, next, 0, 1, whole, window);
        MPI_Get(in.data(), 1, whole, next, bytes, 1, whole, window);
      });
      Bytes expected(as_size(bytes), 1);
      expected.resize(2 * as_size(bytes), 7);
      EXPECT_TRUE(same(window.read(), expected));
      EXPECT_TRUE(same(in.read(), Bytes(as_size(bytes), 7)));
    }
  }
}

TEST_F(WindowProgress, AtomicCallsKeepTheirOrderBehindABusyStream) {
  let_mappings_close();
  const Window window(Memory::host, Bytes(1));
  const Array first(Memory::device, Bytes(1));
  const Array between(Memory::device, Bytes(1));
  const std::int8_t second = 2;
  std::int8_t before = 0;
  window.during(Epoch::lock, [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const Blockage blockage(nullptr);
      must(cudaMemsetAsync(first.data(), 5, 1));
      MPI_Accumulate(first.data(), 1, MPI_INT8_T, next, 0, 1, MPI_INT8_T, MPI_REPLACE, window);
      MPI_Fetch_and_op(&second, &before, MPI_INT8_T, next, 0, MPI_SUM, window);
      MPI_Rget_accumulate(&second, 1, MPI_INT8_T, between.data(), 1, MPI_INT8_T, next, 0, 1, MPI_INT8_T,
                          MPI_PROD, window, &request);
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      EXPECT_EQ(done, 0);
    }
    wait_on(request);
    EXPECT_TRUE(same(between.read(), Bytes(1, 7)));
  });
  EXPECT_EQ(before, 5);
  EXPECT_TRUE(same(window.read(), Bytes(1, 14)));
}

TEST_F(WindowProgress, AQueuedCallWaitsForNoLaterWorkOfItsStream) {
  let_mappings_close();
  const Window window(Memory::host, Bytes(64));
  const Array out(Memory::device, Bytes(64, 1));
  window.during(Epoch::lock, [&] {
    hold_stream(nullptr);
    MPI_Put(out.data(), 64, MPI_BYTE, next, 0, 64, MPI_BYTE, window);
    const Blockage later(nullptr);
    MPI_Win_flush(next, window);
  });
  EXPECT_TRUE(same(window.read(), Bytes(64, 1)));
}

// On a window that Ferry serves, the call itself finds it.
TEST_F(WindowProgress, AQueuedCallsErrorIsNotLost) {
  let_mappings_close();
  const Window window(Memory::host, Bytes(64));
  const Array out(Memory::device, Bytes(64, 1));
  window.during(Epoch::lock_all, [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    int put = MPI_SUCCESS;
    int rput = MPI_SUCCESS;
    {
      const Blockage blockage(nullptr);
      put = MPI_Put(out.data(), 64, MPI_BYTE, ranks, 0, 64, MPI_BYTE, window);
      rput = MPI_Rput(out.data(), 64, MPI_BYTE, ranks, 0, 64, MPI_BYTE, window, &request);
      MPI_Put(out.data(), 64, MPI_BYTE, next, 0, 64, MPI_BYTE, window);
    }
    EXPECT_EQ(class_of(rput | wait_on(request)), MPI_ERR_RANK);
    EXPECT_EQ(class_of(put | MPI_Win_flush(next, window)), MPI_ERR_RANK);
  });
  EXPECT_TRUE(same(window.read(), Bytes(64, 1)));
}

}  // namespace
}  // namespace test
