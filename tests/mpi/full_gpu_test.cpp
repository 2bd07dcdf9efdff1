// A GPU whose memory is full from the first message on, and then has room again.
#include <thread>

#include "harness/simulator.hpp"
#include "mpi/enqueuing.hpp"

namespace test {
namespace {

// Returns the route of a long message.
std::string exchange_and_sum() {
  std::string route;
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank))), in(Memory::device, Bytes(bytes));
    const RoutesTaken routes("received");
    ring(out, in);
    route = routes.names();
    const Type spaced = vector_type(out.size() / 2, 1, 2, MPI_BYTE);
    MPI_Sendrecv(out.data(), 1, spaced, next, 0, in.data(), 1, spaced, previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    out.write(Bytes(bytes, 1));
    MPI_Allreduce(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_SUM, world);
    EXPECT_TRUE(same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(ranks))));
  }
  return route;
}

// Returns the route.
std::string exchange_on_a_stream() {
  const Array out(Memory::device, pattern(KiB, seed_of(rank))), in(Memory::device, Bytes(KiB));
  const OwnStream stream;
  const ferry::EnqueueOn enqueuing(stream);
  const RoutesTaken routes("sent");
  ring(out, in);
  stream.finish();
  EXPECT_TRUE(same(in.read(), pattern(KiB, seed_of(previous))));
  return routes.names();
}

TEST(FullGpu, MessagesAreSlowOnlyUntilThereIsRoom) {
  if (!on_simulator()) GTEST_SKIP() << "it would take a real GPU's memory from other jobs";
  must(cudaDeviceReset());
  must(cudaSetDevice(gpu_of(rank)));
  fill_gpu_memory(true);
  EXPECT_EQ(exchange_and_sum(), "shared");
  EXPECT_EQ(exchange_on_a_stream(), "eager");
  EXPECT_EQ(ferry_counter("kernel_launches") + ferry_counter("pinned_bytes"), 0);

  fill_gpu_memory(false);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  MPI_Barrier(world);
  const RoutesTaken collectives("collectives");
  EXPECT_EQ(exchange_and_sum(), "ipc");
  EXPECT_EQ(exchange_on_a_stream(), "stream");
  EXPECT_EQ(collectives.names(), "ipc+staged");
  EXPECT_GT(ferry_counter("pinned_bytes"), 0);

  // The default stream no longer holds up a copy that does not follow it.
  const Array out(Memory::device, Bytes(KiB)), in(Memory::device, Bytes(KiB));
  let_mappings_close();
  const Blockage blockage(nullptr);
  const ferry::FollowStream following(FERRY_NO_STREAM);
  ring(out, in);
}

}  // namespace
}  // namespace test
