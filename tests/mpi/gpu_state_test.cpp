// Streams, contexts, resets and memory: what Ferry must respect of the application's.
#include <cuda.h>
#include <sys/mman.h>

#include <deque>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

void check_every_route(int round) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank, round)));
    const Array in(Memory::device, Bytes(bytes));
    ring(out, in);
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous, round))));
  }
}

TEST(GpuState, CallsFollowTheDefaultStream) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, Bytes(bytes));
    const Array in(Memory::device, Bytes(bytes));
    for (int form = 0; form < 3; ++form) {
      hold_stream(nullptr);
      must(cudaMemsetAsync(out.data(), 1 + form, bytes, nullptr));
      must(cudaMemsetAsync(in.data(), 99, bytes, nullptr));
      if (form == 0) ring(out, in);
      if (form == 1) MPI_Allreduce(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_MAX, world);
      if (form == 2) {
        std::array<MPI_Request, 2> requests{};
        MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, world, requests.data());
        MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, 0, world, &requests[1]);
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      }
      must(cudaStreamSynchronize(nullptr));
      EXPECT_TRUE(same(in.read(), Bytes(bytes, static_cast<std::uint8_t>(1 + form)))) << "form " << form;
    }
  }
}

TEST(GpuState, AReceiveWaitsForWorkThatStillWritesItsBuffer) {
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::host, pattern(bytes, seed_of(rank)));
    const Array in(Memory::device, Bytes(bytes));
    hold_stream(nullptr);
    must(cudaMemsetAsync(in.data(), 99, bytes, nullptr));
    ring(out, in);
    must(cudaStreamSynchronize(nullptr));
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
  }
}

TEST(GpuState, MessagesPassABusyStreamOfTheApplications) {
  const std::size_t bytes = one_size_per_route()[1];
  const Array out(Memory::device, Bytes(bytes));
  const Array in(Memory::device, Bytes(bytes));
  ring(out, in);
  out.write(pattern(bytes, seed_of(rank)));
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  {
    const Blockage blockage(stream);
    ring(out, in);
  }
  EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
  must(cudaStreamDestroy(stream));
}

TEST(GpuState, BuffersOfAnotherContextNeedNoCurrentOne) {
  CUcontext primary = nullptr;
  must(cuCtxGetCurrent(&primary));
  std::optional<OwnContext> own(std::in_place);
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, pattern(bytes, seed_of(rank)));
    must(cuCtxSetCurrent(primary));
    {
      const Array in(Memory::pool, Bytes(bytes));
      must(cuCtxSetCurrent(nullptr));
      CUcontext before = nullptr;
      CUcontext after = nullptr;
      must(cuCtxGetCurrent(&before));
      ring(out, in);
      must(cuCtxGetCurrent(&after));
      EXPECT_EQ(after, before);
      must(cuCtxPushCurrent(primary));
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    }
    must(cuCtxSetCurrent(*own));
  }
  MPI_Barrier(world);
  own.reset();
  must(cuCtxSetCurrent(primary));
  check_every_route(1);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST(GpuState, AnAddressMayBeReused) {
  for (int round = 0; round < 6; ++round) check_every_route(round);
}

// Its messages must stay ordinary ones.
TEST(GpuState, HostMemoryMayTakeAGpuBuffersAddress) {
  void* address = nullptr;
  {
    const Array gone(Memory::vmm, Bytes(64));
    ring(gone, Array(Memory::host, Bytes(64)));
    address = gone.data();
  }
  void* const host = mmap(address, 4 * KiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const RoutesTaken routes("sent");
  auto* const values = static_cast<int*>(host);
  values[0] = rank;
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Isend(values, 1, MPI_INT, next, 0, world, &send);
  MPI_Recv(values + 1, 1, MPI_INT, previous, 0, world, MPI_STATUS_IGNORE);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  EXPECT_EQ(values[1], previous);
  EXPECT_EQ(routes.names(), "");
  munmap(host, 4 * KiB);
}

TEST(GpuState, TheGpuMayBeReset) {
  for (int round = 0; round < 3; ++round) {
    check_every_route(round);
    MPI_Barrier(world);
    if (round != 1 || rank == 0) must(cudaDeviceReset());
    must(cudaSetDevice(gpu_of(rank)));
  }
  const RoutesTaken routes("sent");
  check_every_route(3);
  EXPECT_EQ(routes.names().find("native"), std::string::npos);
}

TEST(GpuState, NoOtherGpuGetsAContext) {
  check_every_route(0);
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  for (int gpu = 0; gpu < gpus; ++gpu) {
    unsigned flags = 0;
    int active = 0;
    must(cuDevicePrimaryCtxGetState(gpu, &flags, &active));
    EXPECT_EQ(active != 0, gpu == gpu_of(rank));
  }
}

// It needs the process to itself.
TEST(Alone, FerryTakesNoMemoryUntilTheFirstGpuMessage) {
  for (const Memory memory : {Memory::host, Memory::pinned}) {
    const Array out(memory, Bytes(MiB));
    const Array in(memory, Bytes(MiB));
    ring(out, in);
    MPI_Allreduce(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_MAX, world);
  }
  EXPECT_EQ(ferry_counter("pinned_bytes"), 0);
  EXPECT_EQ(ferry_counter("device_bytes"), 0);
  check_every_route(0);
  EXPECT_GT(ferry_counter("pinned_bytes"), 0);
  EXPECT_EQ(ferry_counter("no such counter"), -1);
}

TEST(GpuState, PoolsStayBoundedWhateverIsInFlight) {
  const ferry::Settings& settings = ferry::settings();
  constexpr int messages = 600;
  const long long in_other_contexts = ferry_counter("device_bytes");
  for (const std::size_t bytes : {settings.eager_limit, settings.eager_limit + 4}) {
    const Array out(Memory::pool, pattern(messages * bytes, seed_of(rank)));
    const Array in(Memory::pool, Bytes(messages * bytes));
    std::vector<MPI_Request> requests;
    for (int i = 0; i < 2 * messages; ++i) {
      const std::size_t at = static_cast<std::size_t>(i % messages) * bytes;
      if (i < messages)
        MPI_Isend(out.data() + at, static_cast<int>(bytes), MPI_BYTE, next, 0, world,
                  &requests.emplace_back());
      if (i >= messages)
        MPI_Irecv(in.data() + at, static_cast<int>(bytes), MPI_BYTE, previous, 0, world,
                  &requests.emplace_back());
    }
    MPI_Waitall(2 * messages, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_TRUE(same(in.read(), pattern(messages * bytes, seed_of(previous))));
  }
  EXPECT_LE(static_cast<std::size_t>(ferry_counter("pinned_bytes")), settings.pinned_pool);
  EXPECT_LE(static_cast<std::size_t>(ferry_counter("device_bytes") - in_other_contexts),
            settings.device_pool);
}

TEST(Threads, EachSendsProbesAndReceivesAtOnce) {
  int level = 0;
  MPI_Query_thread(&level);
  ASSERT_EQ(level, MPI_THREAD_MULTIPLE);
  const auto work = [](int thread) {
    must(cudaSetDevice(gpu_of(rank)));
    for (int round = 0; round < 12; ++round) {
      const std::size_t bytes = one_size_per_route().at(static_cast<std::size_t>(round + thread) % 3);
      const Array out(round % 4 == 3 ? Memory::host : Memory::device,
                      pattern(bytes, seed_of(rank, thread * 100 + round)));
      const Array in(round % 2 == 0 ? Memory::host : Memory::device, Bytes(bytes));
      MPI_Request send = MPI_REQUEST_NULL;
      MPI_Isend(out.data(), out.size(), MPI_BYTE, next, thread, world, &send);
      if (thread == 0) MPI_Probe(MPI_ANY_SOURCE, thread, world, MPI_STATUS_IGNORE);
      if (thread == 1) {
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Mprobe(previous, thread, world, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in.data(), in.size(), MPI_BYTE, &message, MPI_STATUS_IGNORE);
      } else {
        MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, thread, world, MPI_STATUS_IGNORE);
      }
      MPI_Wait(&send, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous, thread * 100 + round))));
    }
  };
  std::deque<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread);
}

// Run with FERRY_SIM_FAIL.
TEST(Threads, EachRunsCollectivesOnItsOwnCommunicator) {
  const auto work = [](MPI_Comm comm, int value) {
    must(cudaSetDevice(gpu_of(rank)));
    for (int round = 0; round < 20; ++round) {
      const Array array(round % 4 == 3 ? Memory::host : Memory::device,
                        bytes_of(std::vector(3000, value + round)));
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(MPI_IN_PLACE, array.data(), 3000, MPI_INT, MPI_SUM, comm, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      MPI_Scan(MPI_IN_PLACE, array.data(), 3000, MPI_INT, MPI_SUM, comm);
      EXPECT_TRUE(same(array.read(), bytes_of(std::vector(3000, (value + round) * ranks * (rank + 1)))));
    }
  };
  const std::array<Lenient, 3> copies;
  std::vector<std::jthread> threads;
  threads.reserve(copies.size());
  for (const Lenient& copy : copies)
    threads.emplace_back(work, copy.comm, static_cast<int>(100 * threads.size()));
}

TEST(Fallback, EveryMessageStillArrives) {
  const RoutesTaken routes("received");
  for (int round = 0; round < 2; ++round) check_every_route(round);
  const std::size_t bytes = 8 * one_size_per_route()[2];
  const Array out(Memory::pool, pattern(bytes, seed_of(rank)));
  const Array in(Memory::pool, Bytes(bytes));
  const Type strided = vector_type(out.size() / 64, 32, 64, MPI_BYTE);
  MPI_Sendrecv(out.data(), 1, strided, next, 0, in.data(), 1, strided, previous, 0, world, MPI_STATUS_IGNORE);
  Bytes expected = pattern(bytes, seed_of(previous));
  for (std::size_t at = 0; at < bytes; ++at) expected[at] = at % 64 < 32 ? expected[at] : 0;
  EXPECT_TRUE(same(in.read(), expected));
  EXPECT_EQ(routes.names().find("ipc") == std::string::npos, ferry::settings().sim_fail.starts_with("cuIpc"));
}

}  // namespace
}  // namespace test
