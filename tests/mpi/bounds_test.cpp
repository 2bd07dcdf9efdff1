// Buffers that end where their allocation does: no call may touch the byte after.
#include <unistd.h>

#include "harness/simulator.hpp"
#include "harness/window.hpp"

namespace test {
namespace {

// Some elements of a datatype, in a buffer that stops at the last byte of the last one.
struct Extent {
  MPI_Datatype type;
  int count;
  std::size_t stride, filled;  // bytes from one block of data to the next, and in each
  std::size_t bytes;

  // `base`, with the data of `from` in it.
  Bytes overlaid(Bytes base, const Bytes& from) const {
    for (std::size_t at = 0; at < bytes; at += stride) std::memcpy(&base[at], &from[at], filled);
    return base;
  }
};

Extent dense_extent(std::size_t bytes) { return {MPI_BYTE, static_cast<int>(bytes), bytes, bytes, bytes}; }

Extent padded_extent(std::size_t count) {
  return {MPI_DOUBLE_INT, static_cast<int>(count), 16, 12, 16 * count - 4};
}

// Calls `check` for each kind of memory and each route's size, with even, odd, strided and padded data.
void for_each_extent(const std::function<void(Memory, const Extent&)>& check) {
  for (const std::size_t bytes : one_size_per_route()) {
    const std::size_t blocks = bytes / 7 + 1;
    const Type strided = vector_type(static_cast<int>(blocks), 7, 16, MPI_BYTE);
    for (const Extent& extent : {dense_extent(bytes), dense_extent(bytes + 5),
                                 Extent{strided, 1, 16, 7, 16 * blocks - 9}, padded_extent(bytes / 12 + 1)}) {
      for (const Memory memory : all_memory) {
        SCOPED_TRACE(testing::Message()
                     << memory << ", " << extent.bytes << " bytes in blocks of " << extent.filled);
        check(memory, extent);
      }
    }
  }
}

TEST(Bounds, TheByteAfterAnArrayAtTheEndIsOutOfReach) {
  if (!on_simulator()) GTEST_SKIP() << "needs the simulator";
  for_each_extent([](Memory memory, const Extent& extent) {
    const Array array(memory, Bytes(extent.bytes), at_end);
    const std::uint8_t* const last = array.data() + array.size() - 1;
    if (memory == Memory::managed || !on_gpu(memory)) {
      EXPECT_TRUE(host_can_read(last));
      EXPECT_FALSE(host_can_read(last + 1));
    }
    if (memory == Memory::host) return;
    Bytes copy(2);
    EXPECT_EQ(cudaMemcpy(copy.data(), last, 1, cudaMemcpyDefault), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(copy.data(), last, 2, cudaMemcpyDefault), cudaErrorInvalidValue);
    cudaGetLastError();
  });
}

TEST(Bounds, Messages) {
  const auto pass = [](Memory from, Memory to, const Extent& extent) {
    const Bytes blank = pattern(extent.bytes, 99);
    const Array out(from, pattern(extent.bytes, seed_of(rank)), at_end);
    const Array in(to, blank, at_end);
    MPI_Sendrecv(out.data(), extent.count, extent.type, next, 0, in.data(), extent.count, extent.type,
                 previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), extent.overlaid(blank, pattern(extent.bytes, seed_of(previous)))))
        << from << " to " << to;
  };
  for_each_extent([&](Memory memory, const Extent& extent) {
    pass(memory, Memory::device, extent);
    if (memory != Memory::device) pass(Memory::device, memory, extent);
  });
}

TEST(Bounds, Broadcasts) {
  for_each_extent([](Memory memory, const Extent& extent) {
    const Bytes own = pattern(extent.bytes, seed_of(rank));
    const Array array(memory, own, at_end);
    MPI_Bcast(array.data(), extent.count, extent.type, 0, world);
    EXPECT_TRUE(same(array.read(), extent.overlaid(own, pattern(extent.bytes, seed_of(0)))));
  });
}

TEST(Bounds, GathersAndOddReductions) {
  for (const std::size_t even : one_size_per_route()) {
    const std::size_t bytes = even + 5;
    Bytes gathered;
    Bytes combined(bytes);
    for (int other = 0; other < ranks; ++other) {
      const Bytes part = pattern(bytes, seed_of(other));
      gathered.insert(gathered.end(), part.begin(), part.end());
      for (std::size_t at = 0; at < bytes; ++at) combined[at] ^= part[at];
    }
    for (const Memory memory : all_memory) {
      SCOPED_TRACE(testing::Message() << memory << ", " << bytes << " bytes");
      const Array own(memory, pattern(bytes, seed_of(rank)), at_end);
      const Array all(memory, Bytes(gathered.size()), at_end);
      MPI_Allgather(own.data(), own.size(), MPI_BYTE, all.data(), own.size(), MPI_BYTE, world);
      EXPECT_TRUE(same(all.read(), gathered));
      MPI_Allreduce(MPI_IN_PLACE, own.data(), own.size(), MPI_UINT8_T, MPI_BXOR, world);
      EXPECT_TRUE(same(own.read(), combined));
    }
  }
}

// Pairs for MPI_MAXLOC, of which the last rank's win.
Bytes located_values(const Extent& extent, int owner) {
  Bytes bytes(extent.bytes);
  for (std::size_t at = 0; at < extent.bytes; at += extent.stride) {
    const double value = static_cast<double>(at) + owner;
    std::memcpy(&bytes[at], &value, sizeof value);
    std::memcpy(&bytes[at + sizeof value], &owner, sizeof owner);
  }
  return bytes;
}

TEST(Bounds, ReductionsOfAPaddedType) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Extent extent = padded_extent(bytes / 12 + 1);
    for (const Memory memory : all_memory) {
      SCOPED_TRACE(testing::Message() << memory << ", " << extent.count << " pairs");
      const Array in(memory, located_values(extent, rank), at_end);
      const Array out(memory, Bytes(extent.bytes), at_end);
      MPI_Allreduce(in.data(), out.data(), extent.count, extent.type, MPI_MAXLOC, world);
      EXPECT_TRUE(same(extent.overlaid(Bytes(extent.bytes), out.read()), located_values(extent, ranks - 1)));
    }
  }
}

using WindowBounds = WindowTest;

// A window in host memory is the host MPI's. MPICH 4.0 misplaces data in one that is not aligned to 16 bytes,
// and Open MPI 4 fetches wrong values from a long one.
Memory for_window(Memory memory) { return on_gpu(memory) ? memory : Memory::device; }

TEST_F(WindowBounds, PutAndGet) {
  for_each_extent([](Memory memory, const Extent& extent) {
    const Bytes blank = pattern(extent.bytes, 99);
    const Bytes own = pattern(extent.bytes, seed_of(rank));
    const Window window(for_window(memory), blank, at_end);
    const Array out(memory, own, at_end);
    const Array in(memory, blank, at_end);
    window.during(Epoch::fence, [&] {
      EXPECT_EQ(MPI_Put(out.data(), extent.count, extent.type, next, 0, extent.count, extent.type, window),
                MPI_SUCCESS);
    });
    EXPECT_TRUE(same(window.read(), extent.overlaid(blank, pattern(extent.bytes, seed_of(previous)))));
    window.during(Epoch::lock, [&] {
      EXPECT_EQ(MPI_Get(in.data(), extent.count, extent.type, next, 0, extent.count, extent.type, window),
                MPI_SUCCESS);
    });
    EXPECT_TRUE(same(in.read(), extent.overlaid(blank, own)));
  });
}

TEST_F(WindowBounds, Accumulate) {
  for (const std::size_t bytes : one_size_per_route()) {
    const std::size_t count = bytes / sizeof(int) + 1;
    const auto all_of = [&](int value) { return bytes_of(std::vector(count, value)); };
    for (const Memory memory : all_memory) {
      SCOPED_TRACE(testing::Message() << memory << ", " << count << " ints");
      const Window window(for_window(memory), all_of(rank), at_end);
      const Array added(memory, all_of(10), at_end);
      const Array before(memory, all_of(-1), at_end);
      const int n = static_cast<int>(count);
      window.during(Epoch::fence, [&] {
        EXPECT_EQ(MPI_Get_accumulate(added.data(), n, MPI_INT, before.data(), n, MPI_INT, next, 0, n, MPI_INT,
                                     MPI_SUM, window),
                  MPI_SUCCESS);
      });
      EXPECT_TRUE(same(before.read(), all_of(next)));
      EXPECT_TRUE(same(window.read(), all_of(rank + 10)));
    }
  }
}

TEST(Bounds, Files) {
  const std::string path = testing::TempDir() + "ferry-bounds-" + std::to_string(getpid());
  MPI_File file = MPI_FILE_NULL;
  MPI_File_open(MPI_COMM_SELF, path.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                MPI_INFO_NULL, &file);
  unsigned seed = 0;
  for_each_extent([&](Memory memory, const Extent& extent) {
    if (extent.type == MPI_DOUBLE_INT) return;  // MPICH 4.0 itself aborts on it
    const Bytes values = pattern(extent.bytes, ++seed);
    const Bytes blank = pattern(extent.bytes, 0);
    const Array out(memory, values, at_end);
    const Array in(memory, blank, at_end);
    EXPECT_EQ(MPI_File_write_at(file, 0, out.data(), extent.count, extent.type, MPI_STATUS_IGNORE),
              MPI_SUCCESS);
    EXPECT_EQ(MPI_File_read_at(file, 0, in.data(), extent.count, extent.type, MPI_STATUS_IGNORE),
              MPI_SUCCESS);
    EXPECT_TRUE(same(in.read(), extent.overlaid(blank, values)));
  });
  MPI_File_close(&file);
}

}  // namespace
}  // namespace test
