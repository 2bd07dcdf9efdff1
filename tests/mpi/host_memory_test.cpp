// Calls that are cut into chunks take little pageable memory, however much they move.
#include <malloc.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "harness/window.hpp"
#include "mpi/common.hpp"
#include "mpi/file_forms.hpp"

namespace test {
namespace {

// The most that resident pageable memory grows by during `work`. Pools and the simulator's GPUs are shared
// mappings, which do not count.
std::size_t peak_growth(const std::function<void()>& work) {
  malloc_trim(0);
  const std::size_t before = process_status_bytes("RssAnon:");
  std::size_t peak = before;
  {
    const std::jthread sampler([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        peak = std::max(peak, process_status_bytes("RssAnon:"));
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    work();
  }
  return std::max(peak, process_status_bytes("RssAnon:")) - before;
}

class HostMemory : public WindowTest {
 protected:
  static constexpr std::size_t bytes = 64 * MiB;
  static constexpr int count = bytes / sizeof(int);

  void SetUp() override {
    if (ferry::settings().pinned_pool > MiB) GTEST_SKIP() << "needs the smallest pools";
    WindowTest::SetUp();
    // What the driver takes at the first copy and the first launch is not the call's.
    allreduce_sum(Array(Memory::device, repeated(0)), world);
  }

  static void expect_bounded(const std::function<void()>& work) { EXPECT_LT(peak_growth(work), bytes / 4); }

  // A sum over the ranks, or a broadcast from the first, leaves the same bytes on all.
  static void check_collective(const std::function<void(const Array&)>& collective) {
    const Array array(Memory::device, rank == 0 ? pattern(bytes, 1) : Bytes(bytes));
    expect_bounded([&] { collective(array); });
    EXPECT_TRUE(same(array.read(), pattern(bytes, 1)));
  }

  // Runs `call` on the whole buffer, and then on many pieces of it with no flush between them.
  static void check_one_sided(
      bool writes, bool reads,
      const std::function<int(void* out, void* in, int n, MPI_Aint at, MPI_Win)>& call) {
    for (const int piece : {count, count / 512}) {
      SCOPED_TRACE(testing::Message() << "calls of " << piece << " ints");
      const Window window(Memory::host, reads ? pattern(bytes, 1) : Bytes(bytes));
      const Array out(Memory::device, writes ? pattern(bytes, 2) : Bytes(bytes));
      const Array in(Memory::device, Bytes(bytes));
      expect_bounded([&] {
        window.during(piece == count ? Epoch::lock : Epoch::lock_all, [&] {
          for (std::size_t at = 0; rank == 0 && at < bytes; at += sizeof(int) * as_size(piece))
            EXPECT_EQ(call(out.data() + at, in.data() + at, piece, window.at(next, at), window), MPI_SUCCESS);
        });
      });
      const Bytes exposed = window.read();
      EXPECT_TRUE(!writes || previous != 0 || same(exposed, pattern(bytes, 2)));
      EXPECT_TRUE(!reads || rank != 0 || same(in.read(), pattern(bytes, 1)));
    }
  }
};

TEST_F(HostMemory, FileWritesAndReads) {
  const Array out(Memory::device, pattern(bytes, 1));
  const Array in(Memory::device, Bytes(bytes));
  const Bytes expected = out.read();
  for (std::size_t form = as_size(rank); form < file_writes.size(); form += as_size(ranks)) {
    if (file_writes[form].name.ends_with("_shared")) continue;
    SCOPED_TRACE(file_writes[form].name);
    must(cudaMemset(in.data(), 0, bytes));
    MPI_File file = open_scratch(MPI_COMM_SELF, scratch_path(MPI_COMM_SELF));
    expect_bounded([&] { file_writes[form].call(file, out.data(), count, MPI_INT, MPI_STATUS_IGNORE); });
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    expect_bounded([&] { file_reads[form].call(file, in.data(), count, MPI_INT, MPI_STATUS_IGNORE); });
    MPI_File_close(&file);
    EXPECT_TRUE(same(in.read(), expected));
  }
}

TEST_F(HostMemory, ACollectiveWriteAndReadOfOneHugeElement) {
  const Type huge = vector_type(1024, count / 1024 - 1, count / 1024, MPI_INT);
  const Array array(Memory::device, pattern(bytes, seed_of(rank)));
  MPI_File file = open_scratch(world, scratch_path(world));
  const MPI_Offset offset = MPI_Offset{bytes} * rank;
  expect_bounded([&] {
    EXPECT_EQ(MPI_File_write_at_all(file, offset, array.data(), 1, huge, MPI_STATUS_IGNORE), MPI_SUCCESS);
    EXPECT_EQ(MPI_File_read_at_all(file, offset, array.data(), 1, huge, MPI_STATUS_IGNORE), MPI_SUCCESS);
  });
  MPI_File_close(&file);
  EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(rank))));
}

TEST_F(HostMemory, Put) {
  check_one_sided(true, false, [](void* out, void*, int n, MPI_Aint at, MPI_Win window) {
    return MPI_Put(out, n, MPI_INT, next, at, n, MPI_INT, window);
  });
}

TEST_F(HostMemory, Get) {
  check_one_sided(false, true, [](void*, void* in, int n, MPI_Aint at, MPI_Win window) {
    return MPI_Get(in, n, MPI_INT, next, at, n, MPI_INT, window);
  });
}

TEST_F(HostMemory, Accumulate) {
  check_one_sided(true, false, [](void* out, void*, int n, MPI_Aint at, MPI_Win window) {
    return MPI_Accumulate(out, n, MPI_INT, next, at, n, MPI_INT, MPI_SUM, window);
  });
}

TEST_F(HostMemory, GetAccumulate) {
  check_one_sided(true, true, [](void* out, void* in, int n, MPI_Aint at, MPI_Win window) {
    return MPI_Get_accumulate(out, n, MPI_INT, in, n, MPI_INT, next, at, n, MPI_INT, MPI_REPLACE, window);
  });
}

TEST_F(HostMemory, Allreduce) {
  check_collective([](const Array& array) { allreduce_sum(array, world); });
}

TEST_F(HostMemory, Bcast) {
  check_collective([](const Array& array) { MPI_Bcast(array.data(), count, MPI_INT, 0, world); });
}

TEST_F(HostMemory, AllreduceAmongManyCommunicators) {
  const std::deque<Lenient> many(130);
  check_collective([&](const Array& array) { allreduce_sum(array, many.back().comm); });
}

TEST_F(HostMemory, IallreduceOnACommunicatorFromIdup) {
  if (!ferry::settings().helper_thread) GTEST_SKIP() << "without a helper, it is staged whole";
  MPI_Comm copy = idup_of(world);
  check_collective([&](const Array& array) { wait_on(iallreduce_sum(array, copy)); });
  MPI_Comm_free(&copy);
}

}  // namespace
}  // namespace test
