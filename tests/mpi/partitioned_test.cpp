#include "harness/world.hpp"

namespace test {
namespace {

TEST(Requests, TheAttachedBufferMayBeOnTheGpu) {
  const Array attached(Memory::device, Bytes(64 * KiB));
  const Array out(Memory::device, pattern(20000, seed_of(rank)));
  const Array in(Memory::host, Bytes(20000));
  MPI_Buffer_attach(attached.data(), attached.size());
  MPI_Bsend(out.data(), out.size(), MPI_BYTE, next, 0, world);
  MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), pattern(20000, seed_of(previous))));
  void* address = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&address), &size);
  EXPECT_EQ(address, attached.data());
  EXPECT_EQ(size, attached.size());
}

#if MPI_VERSION >= 4
constexpr int partitions = 6;

// The two ends cut the message differently, and one has gaps.
void exchange_partitions(Memory from, Memory to, int words) {
  const auto bytes = static_cast<std::size_t>(4 * partitions * words);
  const Array out(from, Bytes(bytes));
  const Array in(to, Bytes(2 * bytes));
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
  std::array<MPI_Request, 2> requests{};
  MPI_Psend_init(out.data(), partitions, words, MPI_INT, next, 3, world, MPI_INFO_NULL, requests.data());
  MPI_Precv_init(in.data(), partitions / 2, 2 * words, Type(spaced), previous, 3, world, MPI_INFO_NULL,
                 &requests[1]);
  for (int round = 0; round < 3; ++round) {
    if (is_intel_mpi)
      MPI_Barrier(world);  // by itself it can hang if one end starts again before the other is done
    MPI_Startall(2, requests.data());
    out.write(pattern(bytes, seed_of(rank, round)));
    std::array listed{5, 3};
    MPI_Pready_list(2, listed.data(), requests[0]);
    MPI_Pready(4, requests[0]);
    MPI_Pready_range(0, 2, requests[0]);
    const Bytes sent = pattern(bytes, seed_of(previous, round));
    Bytes expected(2 * bytes);
    for (std::size_t i = 0; i < bytes; ++i) expected[i / 4 * 8 + i % 4] = sent[i];
    if (round > 0) {
      for (int arrived = 0; arrived == 0;) MPI_Parrived(requests[1], 0, &arrived);
      EXPECT_TRUE(std::equal(expected.begin(), expected.begin() + 16L * words, in.read().begin()));
    }
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_TRUE(same(in.read(), expected));
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

TEST(Requests, PartitionedMessagesTakeAnyMemory) {
  if (ranks == 1) GTEST_SKIP() << "MPICH 4.0 cannot send one to self";
  for (const int words : {3, 20000}) {
    exchange_partitions(Memory::device, Memory::device, words);
    exchange_partitions(Memory::host, Memory::pool, words);
    exchange_partitions(Memory::managed, Memory::host, words);
  }
}
#endif

}  // namespace
}  // namespace test
