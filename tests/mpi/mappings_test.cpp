// Buffers that are freed while a peer maps them. These tests need the GPU to themselves, and --exact-sizes.
#include <chrono>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  return free;
}

TEST(Mappings, FreedMemoryComesBackWithoutAnotherMessage) {
  constexpr std::size_t bytes = 32 * MiB;
  std::size_t while_held = 0;
  {
    const Array out(Memory::device, Bytes(bytes));
    const Array in(Memory::device, Bytes(bytes));
    ring(out, in);
    MPI_Barrier(world);
    while_held = free_memory();
    MPI_Barrier(world);
  }
  const std::size_t expected = while_held + (2 * static_cast<std::size_t>(ranks) - 1) * bytes + bytes / 2;
  for (int tries = 0; tries < 200 && free_memory() < expected; ++tries) std::this_thread::sleep_for(20ms);
  EXPECT_GE(free_memory(), expected);
}

// Closing the mapping of the buffer that was there before would wait for the stream, and so hang.
TEST(Mappings, ABufferInAFreedOnesPlacePassesABusyStream) {
  const Array keeps_the_page(Memory::device, Bytes(64));
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (const std::size_t bytes : {4 * MiB, 4 * MiB, 3 * MiB, 64 * KiB, 64 * KiB, 80 * KiB}) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank)));
    const Array in(Memory::device, Bytes(bytes));
    {
      const Blockage blockage(stream);
      ring(out, in);
    }
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
  }
  must(cudaStreamDestroy(stream));
}

TEST(Mappings, AResizedBufferGetsItsRouteBackThoughTheMessagesNeverPause) {
  const Array keeps_the_page(Memory::device, Bytes(64));
  for (const std::size_t bytes : {300 * KiB, 400 * KiB}) {
    const Array array(Memory::device, pattern(bytes, seed_of(rank)));
    bool on_ipc = false;
    for (int tries = 0; !on_ipc && tries < 20000; ++tries) {
      const RoutesTaken routes("collectives");
      MPI_Bcast(array.data(), array.size(), MPI_BYTE, 0, world);
      on_ipc = routes.names() == "ipc";
      EXPECT_TRUE(same(array.read(), pattern(bytes, seed_of(0))));
    }
    EXPECT_TRUE(on_ipc);
  }
}

// Rank 0's memory makes it take rounds, and only the last needs rank 1's new buffer.
TEST(Mappings, AReductionSurvivesARefusedMappingInALaterRound) {
  const Array keeps_the_page(Memory::device, Bytes(64));
  constexpr int first_share = 9 * MiB;
  const Array input(rank == 0 ? Memory::pool : Memory::device,
                    bytes_of(std::vector(first_share + 30000, 1 + rank)));
  for (const int last_share : {20000, 30000}) {
    const std::array counts{first_share, last_share};
    const auto own = as_size(counts.at(as_size(rank)));
    const Array output(Memory::device, Bytes(own * sizeof(int)));
    MPI_Reduce_scatter(input.data(), output.data(), counts.data(), MPI_INT, MPI_SUM, world);
    EXPECT_TRUE(same(output.read(), bytes_of(std::vector(own, 3))));
  }
}

}  // namespace
}  // namespace test
