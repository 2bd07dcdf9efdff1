// A call that needs a whole host copy, on a rank that has no memory for one.
#include <malloc.h>
#include <sys/resource.h>

#include "harness/window.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

// Lets rank 0 take only `spare_bytes` more of private memory, until the end of the scope.
class DataLimit {
 public:
  explicit DataLimit(std::size_t spare_bytes) {
    getrlimit(RLIMIT_DATA, &before_);
    if (rank != 0) return;
    malloc_trim(0);
    const rlimit low{process_status_bytes("VmData:") + spare_bytes, before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_DATA, &low), 0);
  }
  DataLimit(const DataLimit&) = delete;
  DataLimit& operator=(const DataLimit&) = delete;
  ~DataLimit() { setrlimit(RLIMIT_DATA, &before_); }

 private:
  rlimit before_{};
};

class NoMemory : public WindowTest {
 protected:
  static constexpr int bytes = 64 * MiB;

  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
    if (ferry::settings().pinned_pool > MiB) GTEST_SKIP() << "needs the smallest pools";
    WindowTest::SetUp();
  }

  // Runs `call` with memory, without, and with again. It moves rank `source`'s array to the others that take
  // part, and returns its error. Rank 0's array is on the GPU.
  static void check(int source, bool takes_part, Memory at_peers,
                    const std::function<int(const Array&)>& call) {
    const Bytes data = pattern(bytes, 1);
    for (const bool starved : {false, true, false}) {
      SCOPED_TRACE(starved ? "without memory" : "with memory");
      const Array array(rank == 0 ? Memory::device : at_peers, rank == source ? data : Bytes(bytes));
      int error = MPI_SUCCESS;
      {
        const DataLimit limit(starved ? bytes / 2 : 16UL * bytes);
        if (takes_part) error = call(array);
      }
      if (!starved || rank == 0) {
        EXPECT_EQ(class_of(error), starved ? MPI_ERR_NO_MEM : MPI_SUCCESS);
      }
      if (takes_part && error == MPI_SUCCESS) {
        EXPECT_TRUE(same(array.read(), data));
      }
      MPI_Barrier(world);
    }
  }

  const Deadline guard = watchdog();
  const Lenient lenient;
};

TEST_F(NoMemory, ABufferedSend) {
  Bytes room(bytes + MPI_BSEND_OVERHEAD);
  check(0, rank < 2, Memory::device, [&](const Array& array) {
    if (rank == 1) return MPI_Recv(array.data(), bytes, MPI_BYTE, 0, 0, lenient.comm, MPI_STATUS_IGNORE);
    MPI_Buffer_attach(room.data(), static_cast<int>(room.size()));
    const int error = MPI_Bsend(array.data(), bytes, MPI_BYTE, 1, 0, lenient.comm);
    void* detached = nullptr;
    int size = 0;
    MPI_Buffer_detach(static_cast<void*>(&detached), &size);
    return error;
  });
}

TEST_F(NoMemory, AReceiveFromPageableMemory) {
  check(1, rank < 2, Memory::host, [&](const Array& array) {
    return rank == 0 ? MPI_Recv(array.data(), bytes, MPI_BYTE, 1, 0, lenient.comm, MPI_STATUS_IGNORE)
                     : MPI_Send(array.data(), bytes, MPI_BYTE, 0, 0, lenient.comm);
  });
}

TEST_F(NoMemory, ANonblockingBroadcastWithoutTheHelper) {
  if (ferry::settings().helper_thread) GTEST_SKIP() << "with a helper, it goes in chunks";
  if (is_intel_mpi) GTEST_SKIP() << "Intel MPI aborts if it has no room for a copy of an early message";
  for (const int root : {1, 0}) {
    SCOPED_TRACE(testing::Message() << "from rank " << root);
    check(root, true, Memory::device, [&](const Array& array) {
      MPI_Request request = MPI_REQUEST_NULL;
      const int error = MPI_Ibcast(array.data(), bytes, MPI_BYTE, root, lenient.comm, &request);
      return error != MPI_SUCCESS ? error : wait_on(request);
    });
  }
}

TEST_F(NoMemory, AWriteAtTheSharedPointer) {
  MPI_File file = open_scratch(world, scratch_path(world));
  check(0, rank == 0, Memory::host, [&](const Array& array) {
    return MPI_File_write_shared(file, array.data(), bytes, MPI_BYTE, MPI_STATUS_IGNORE);
  });
  MPI_Offset pointer = 0;
  MPI_File_get_position_shared(file, &pointer);
  EXPECT_EQ(pointer, 2 * bytes);
  if (rank == 0) {
    Bytes last(bytes);
    MPI_File_read_at(file, bytes, last.data(), bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(last, pattern(bytes, 1)));
  }
  MPI_File_close(&file);
}

// As with any one-sided call that fails at its origin, the target is not told.
TEST_F(NoMemory, APutBetweenFences) {
  const Window window(Memory::host, Bytes(bytes));
  const Array out(Memory::device, pattern(bytes, 1));
  const auto put = [&](int length) {
    MPI_Win_fence(0, window);
    const int error =
        rank == 0 ? MPI_Put(out.data(), length, MPI_BYTE, 1, 0, length, MPI_BYTE, window) : MPI_SUCCESS;
    const int at_close = MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    return class_of(error != MPI_SUCCESS ? error : at_close);
  };
  const RoutesTaken routes("one_sided");
  EXPECT_EQ(put(100), MPI_SUCCESS);
  // Where the host MPI cannot expose the memory, Ferry serves the put, in chunks.
  const int expected = routes.names() == "staged" ? MPI_ERR_NO_MEM : MPI_SUCCESS;
  {
    const DataLimit limit(bytes / 2);
    const int error = put(bytes);
    EXPECT_TRUE(rank != 0 || error == expected) << error;
  }
  EXPECT_EQ(put(bytes), MPI_SUCCESS);
  EXPECT_TRUE(same(window.read(), rank == 1 ? pattern(bytes, 1) : Bytes(bytes)));
}

}  // namespace
}  // namespace test
