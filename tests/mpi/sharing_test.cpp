// Memory that has no IPC handle, or lies in another context or on another GPU than its peer's.
#include <cuda.h>

#include "harness/world.hpp"

namespace test {
namespace {

class Sharing : public testing::Test {
 protected:
  void SetUp() override {
    if (ranks == 1 || !same_node(0, ranks - 1)) GTEST_SKIP() << "it needs several ranks on one node";
  }

  // Returns the route.
  static std::string pass_on(const Array& out, const Array& in, std::size_t first, std::size_t bytes,
                             int round) {
    const std::size_t size = as_size(out.size());
    out.write(pattern(size, seed_of(rank, round)));
    in.write(Bytes(size));
    const RoutesTaken routes("received");
    MPI_Sendrecv(out.data() + first, static_cast<int>(bytes), MPI_BYTE, next, 0, in.data() + first,
                 static_cast<int>(bytes), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    Bytes expected(size);
    std::memcpy(&expected[first], &pattern(size, seed_of(previous, round))[first], bytes);
    EXPECT_TRUE(same(in.read(), expected)) << first << " " << bytes;
    return routes.names();
  }

  // On one GPU, with the default settings, so much takes `ipc` only if one of its own buffers can be mapped.
  static constexpr std::size_t direct = 2 * MiB;
};

TEST_F(Sharing, ExportableVirtualMemoryIsMapped) {
  for (const Memory to : {Memory::shareable_vmm, Memory::shareable_pool, Memory::vmm, Memory::pinned}) {
    const Array out(Memory::shareable_vmm, Bytes(direct + 5 * MiB)), in(to, Bytes(direct + 5 * MiB));
    for (const std::size_t first : {std::size_t{0}, std::size_t{1}, 2 * MiB - 100, 5 * MiB})
      EXPECT_EQ(pass_on(out, in, first, direct, 1), "ipc") << "to " << to;
  }
}

TEST_F(Sharing, AnExportablePoolsMemoryArrivesWithoutAMapping) {
  const Array out(Memory::shareable_pool, Bytes(direct)), in(Memory::shareable_pool, Bytes(direct));
  for (int round = 0; round < 3; ++round) pass_on(out, in, 0, direct, round);
}

TEST_F(Sharing, AHoleInOneMessageLeavesTheNextItsRoute) {
  const Array out(Memory::shareable_vmm, pattern(6 * MiB, seed_of(rank))), in(Memory::vmm, Bytes(4 * MiB));
  std::uint8_t* const hole = out.data() + 2 * MiB;
  must(cuMemUnmap(reinterpret_cast<CUdeviceptr>(hole), 2 * MiB));
  MPI_Sendrecv(out.data(), 1, vector_type(2, 2 * MiB, 4 * MiB, MPI_BYTE), next, 0, in.data(), in.size(),
               MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  Bytes expected = pattern(6 * MiB, seed_of(previous));
  expected.erase(expected.begin() + 2 * MiB, expected.begin() + 4 * MiB);
  EXPECT_TRUE(same(in.read(), expected));
  map_vmm_part(hole, true);
  EXPECT_EQ(pass_on(out, Array(Memory::vmm, Bytes(6 * MiB)), 0, direct, 1), "ipc");
}

// Its old memory is still mapped at the peer.
TEST_F(Sharing, APartOfVirtualMemoryMayBeReplaced) {
  const Array out(Memory::shareable_vmm, Bytes(6 * MiB)), in(Memory::shareable_vmm, Bytes(6 * MiB));
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(pass_on(out, in, 0, 6 * MiB, round), "ipc");
    for (const Array* array : {&out, &in}) {
      std::uint8_t* const part = array->data() + as_size(round) * 2 * MiB;
      must(cuMemUnmap(reinterpret_cast<CUdeviceptr>(part), 2 * MiB));
      map_vmm_part(part, true);
    }
  }
}

TEST_F(Sharing, KernelsWorkOnAPeersVirtualMemory) {
  constexpr int count = 3 * MiB / sizeof(int);
  const Array ones(Memory::shareable_vmm, bytes_of(std::vector(count, 1))),
      sums(Memory::shareable_vmm, Bytes(3 * MiB));
  const RoutesTaken routes("collectives");
  MPI_Allreduce(ones.data(), sums.data(), count, MPI_INT, MPI_SUM, world);
  EXPECT_TRUE(same(sums.read(), bytes_of(std::vector(count, ranks))));
  MPI_Bcast(rank == 0 ? ones.data() : sums.data(), count, MPI_INT, 0, world);
  EXPECT_TRUE(same(sums.read(), bytes_of(std::vector(count, rank == 0 ? ranks : 1))));
  EXPECT_EQ(routes.names(), "ipc");
}

TEST_F(Sharing, TwoContextsOnOneGpuBothTakeIpc) {
  const Array first_out(Memory::device, Bytes(direct)), first_in(Memory::device, Bytes(direct));
  const OwnContext own;
  {
    const Array out(Memory::device, Bytes(direct)), in(Memory::device, Bytes(direct));
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(pass_on(first_out, first_in, 0, direct, round), "ipc");
      EXPECT_EQ(pass_on(out, in, 0, direct, round), "ipc");
      EXPECT_EQ(pass_on(first_out, in, 0, direct, round), "ipc");
      EXPECT_EQ(pass_on(out, first_in, 0, direct, round), "ipc");
    }
    out.write(Bytes(direct, 1));
    MPI_Allreduce(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_SUM, world);
    EXPECT_TRUE(same(in.read(), Bytes(direct, static_cast<std::uint8_t>(ranks))));
  }
  MPI_Barrier(world);
}

TEST(TwoGpus, ARankCopiesBetweenTheirMemory) {
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  if (gpus < 2) GTEST_SKIP() << "it needs two GPUs";
  const std::size_t bytes = one_size_per_route()[2];
  const Type spaced = vector_type(static_cast<int>(bytes / 1024), 512, 1024, MPI_BYTE);
  for (const Memory from : {Memory::device, Memory::pool, Memory::vmm}) {
    for (const Memory to : {Memory::device, Memory::pool, Memory::vmm}) {
      must(cudaSetDevice(1));
      const Array out(from, pattern(bytes, 1));
      must(cudaSetDevice(0));
      const Array in(to, Bytes(bytes));
      Bytes expected = pattern(bytes, 1);
      for (const bool is_dense : {true, false}) {
        const auto copy = [&](const void* source, void* target) {
          return MPI_Sendrecv(source, is_dense ? out.size() : 1, is_dense ? MPI_BYTE : spaced, rank, 0,
                              target, in.size(), MPI_BYTE, rank, 0, world, MPI_STATUS_IGNORE);
        };
        copy(pattern(bytes, 1).data(), expected.data());
        copy(out.data(), in.data());
        EXPECT_TRUE(same(in.read(), expected)) << from << " to " << to;
      }
    }
  }
}

}  // namespace
}  // namespace test
