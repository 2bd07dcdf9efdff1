// Many messages, huge ones, and long runs.

#include <unistd.h>

#include <chrono>
#include <fstream>
#include <random>
#include <thread>

#include "harness/simulator.hpp"
#include "harness/thread_check.hpp"
#include "harness/world.hpp"

namespace test {
namespace {

double seconds_in_flight(int messages, std::size_t bytes) {
  const auto count = static_cast<std::size_t>(messages);
  const Array out(Memory::device, pattern(count * bytes, seed_of(rank)));
  const Array in(Memory::device, Bytes(count * bytes));
  std::vector<MPI_Request> requests(2 * count);
  MPI_Barrier(world);
  const double start = MPI_Wtime();
  for (std::size_t i = 0; i < count; ++i)
    MPI_Isend(out.data() + i * bytes, static_cast<int>(bytes), MPI_BYTE, next, 0, world, &requests[i]);
  for (std::size_t i = 0; i < count; ++i)
    MPI_Irecv(in.data() + i * bytes, static_cast<int>(bytes), MPI_BYTE, previous, 0, world,
              &requests[count + i]);
  MPI_Waitall(2 * messages, requests.data(), MPI_STATUSES_IGNORE);
  const double seconds = MPI_Wtime() - start;
  EXPECT_TRUE(same(in.read(), pattern(count * bytes, seed_of(previous))));
  return seconds;
}

// It checks growth, not speed: ten times the messages would take a hundred times as long if each
// cost time in proportion to the others. At each size, a thousand already overflow the pools.
TEST(Flood, TimeGrowsLinearlyWithTheMessagesInFlight) {
  for (const std::size_t bytes : {ferry::settings().eager_limit, ferry::settings().eager_limit + 8,
                                  ferry::settings().ipc_threshold + 8}) {
    seconds_in_flight(1000, bytes);  // grows the pools
    std::array<double, 2> least{1e9, 1e9};
    for (int tries = 0; tries < 5 && (tries == 0 || on_any_rank(least[1] >= 50 * least[0])); ++tries)
      least = {std::min(least[0], seconds_in_flight(1000, bytes)),
               std::min(least[1], seconds_in_flight(10000, bytes))};
    const double growth = least[1] / least[0];
    if (rank == 0) std::printf("%zu bytes: %.1f times as long\n", bytes, growth);
    EXPECT_LT(growth, 50) << bytes;
  }
  EXPECT_LE(static_cast<std::size_t>(ferry_counter("pinned_bytes")), ferry::settings().pinned_pool);
}

// Rank 0 raises it, and rank 1 waits for it without calling MPI.
class Sign {
 public:
  Sign() {
    int process = getpid();
    MPI_Bcast(&process, 1, MPI_INT, 0, world);
    path_ = testing::TempDir() + "ferry-flood-" + std::to_string(process);
  }
  void raise() const { std::ofstream(path_).put('.'); }
  void await() const {
    while (std::remove(path_.c_str()) != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  std::string path_;
};

TEST(Flood, MessagesThatBackUpKeepTheirOrder) {
  constexpr int messages = 100'000;
  const std::size_t bytes = ferry::settings().eager_limit + 8;
  if (!is_open_mpi || !same_node(0, 1) || helper_calls_mpi)
    GTEST_SKIP() << "needs Open MPI on one node, without threads";
  const Bytes sent = pattern(messages * bytes, 1);
  const Array array(Memory::device, rank == 0 ? sent : Bytes(sent.size()));
  std::vector<MPI_Request> requests(rank < 2 ? messages : 0);
  const Sign sign;
  const long earlier_sends = calls_of_host_mpi("PMPI_Isend");
  const auto start_all = [&](auto call, int peer) {
    for (std::size_t i = 0; i < requests.size(); ++i) {
      call(array.data() + i * bytes, static_cast<int>(bytes), MPI_BYTE, peer, 0, world, &requests[i]);
      if (rank != 0 || i != 70'000) continue;
      EXPECT_LT(calls_of_host_mpi("PMPI_Isend") - earlier_sends, 30'000) << "Open MPI may mix up so many";
      sign.raise();
    }
  };
  if (rank == 1) start_all(MPI_Irecv, 0);
  MPI_Barrier(world);
  if (rank == 0) start_all(MPI_Isend, 1);
  if (rank == 1) sign.await();
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(rank > 1 || same(array.read(), sent));
}

TEST(Flood, MessagesThatBackUpHoldUpNoOtherCall) {
  constexpr std::size_t messages = 10'000;
  if (!is_open_mpi || !same_node(0, 1)) GTEST_SKIP() << "needs Open MPI on one node";
  const Bytes sent = pattern(messages, 1);
  const Array array(Memory::device, rank == 0 ? sent : Bytes(sent.size()));
  std::vector<MPI_Request> requests(rank < 2 ? messages : 0);
  const Sign sign;
  if (rank == 1) sign.await();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    rank == 0 ? MPI_Isend(array.data() + i, 1, MPI_BYTE, 1, 0, world, &requests[i])
              : MPI_Irecv(array.data() + i, 1, MPI_BYTE, 0, 0, world, &requests[i]);
  }
  MPI_Barrier(MPI_COMM_SELF);
  if (rank == 0) sign.raise();
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(rank > 1 || same(array.read(), sent));
}

// Each stripe of 64 MiB has a value of its own.
TEST(Huge, AMessageOf5GiBArrivesWithItsCount) {
  if (on_simulator() && !has_flag("--even-simulated")) GTEST_SKIP() << "needs a real GPU";
  constexpr std::size_t stripe = 64 * MiB, stripes = 80;
  void* memory = nullptr;
  must(cudaMalloc(&memory, stripes * stripe));
  const auto stripe_at = [&](std::size_t i) { return static_cast<char*>(memory) + i * stripe; };
  for (std::size_t i = 0; i < stripes; ++i)
    must(cudaMemset(stripe_at(i), rank == 0 ? static_cast<int>(i + 1) : 0, stripe));
  constexpr int count = stripes * stripe / sizeof(double);
  const RoutesTaken routes("received");
  if (rank == 0) MPI_Send(memory, count, MPI_DOUBLE, 1, 0, world);
  if (rank == 1) {
    MPI_Status status;
    MPI_Probe(0, 0, world, &status);
    EXPECT_EQ(count_of(status, MPI_DOUBLE), count);
    MPI_Recv(memory, count, MPI_DOUBLE, 0, 0, world, &status);
    EXPECT_EQ(count_of(status, MPI_DOUBLE), count);
    std::printf("route: %s\n", routes.names().c_str());
    const Array copy(Memory::pinned, Bytes(stripe));
    for (std::size_t i = 0; i < stripes; ++i) {
      must(cudaMemcpy(copy.data(), stripe_at(i), stripe, cudaMemcpyDefault));
      EXPECT_TRUE(copy.data()[0] == i + 1 && std::memcmp(copy.data(), copy.data() + 1, stripe - 1) == 0) << i;
    }
  }
  must(cudaFree(memory));
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<std::size_t>(getpagesize());
}

// Ranks draw the same numbers for what they must agree on, and their own for their memory.
void random_step(MPI_Comm comm, std::mt19937& shared, std::mt19937& own) {
  const auto bytes = 4 * (1 + shared() % (one_size_per_route()[2] >> shared() % 14));
  const auto round = static_cast<int>(shared() % 1000);
  const int distance = static_cast<int>(shared() % static_cast<unsigned>(ranks));
  const int source = (rank + ranks - distance) % ranks;
  const auto memory = [&, all_on_device = shared() % 2 == 0] {
    return all_on_device ? Memory::device : all_memory.at(own() % all_memory.size());
  };
  const Array out(memory(), pattern(bytes, seed_of(rank, round)), 4 * (own() % 3));
  const Array in(memory(), Bytes(bytes));
  MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, (rank + distance) % ranks, round, in.data(), in.size(),
               MPI_BYTE, MPI_ANY_SOURCE, round, comm, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(source, round))));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(out.data(), in.data(), in.size() / 4, MPI_UNSIGNED, MPI_BXOR, comm, &request);
  Bytes expected(bytes);
  for (int each = 0; each < ranks; ++each)
    std::ranges::transform(expected, pattern(bytes, seed_of(each, round)), expected.begin(),
                           std::bit_xor<>());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), expected));
}

// Returns how many steps one thread took.
int random_traffic(double seconds, unsigned seed) {
  const std::array<Lenient, 3> copies;
  int steps = 0;
  const auto work = [&](unsigned thread) {
    must(cudaSetDevice(gpu_of(rank)));
    MPI_Comm comm = copies.at(thread).comm;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
    std::mt19937 shared(seed + thread);
    std::mt19937 own(1000 * seed_of(rank) + seed + thread);
    const double end = MPI_Wtime() + seconds;
    for (int more = 1; more != 0;) {
      random_step(comm, shared, own);
      if (thread == 0) ++steps;
      more = MPI_Wtime() < end ? 1 : 0;
      MPI_Allreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_LAND, comm);
    }
  };
  for (std::thread& thread : std::array{std::thread(work, 0), std::thread(work, 1), std::thread(work, 2)})
    thread.join();
  return steps;
}

struct Footprint {
  std::size_t host, gpu;
};

Footprint footprint() {
  std::this_thread::sleep_for(std::chrono::milliseconds(500));  // peers close their mappings
  MPI_Barrier(world);
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  MPI_Barrier(world);
  return {resident_bytes(), total - free};
}

// With --long it runs for a minute. The pools may still grow in the second half, but nothing else.
TEST(Soak, RandomTrafficKeepsMemoryFlat) {
  const double half = has_flag("--long") ? 30 : 1;
  int steps = random_traffic(half, 10);
  const Footprint middle = footprint();
  steps += random_traffic(half, 20);
  const Footprint end = footprint();
  std::printf("rank %d, %d steps a thread: host %zu then %zu MiB, GPU %zu then %zu MiB\n", rank, steps,
              middle.host / MiB, end.host / MiB, middle.gpu / MiB, end.gpu / MiB);
  EXPECT_LE(end.host, middle.host + 64 * MiB);
  EXPECT_LE(end.gpu, middle.gpu + 64 * MiB * static_cast<std::size_t>(ranks));
}

}  // namespace
}  // namespace test
