// Ranks whose kernels run at once: fused copies, kernels that wait, and mailboxes.
#include <random>

#include "common.hpp"
#include "harness/full_gpu.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

constexpr int tiny_bytes = 12, eager_bytes = 301;
int mailbox_bytes() { return static_cast<int>(ferry::settings().eager_limit) + 104; }

// With the default wait, a busy machine may send any message the other way.
bool routes_are_certain() { return ferry::settings().kernel_wait >= 1s; }

// A message to the next rank and one from the previous, in each of several buffers.
struct Exchange {
  Exchange(Memory from, Memory to, int size, int messages = 1)
      : bytes(size),
        count(messages),
        out(from, pattern(as_size(bytes * count), seed_of(rank)), 4),
        in(to, Bytes(as_size(bytes * count)), at_end) {}

  void start(MPI_Comm comm = world) {
    requests.assign(as_size(2 * count), MPI_REQUEST_NULL);
    for (int i = 0; i < count; ++i) {
      const std::size_t at = as_size(i * bytes);
      MPI_Irecv(in.data() + at, bytes, MPI_BYTE, previous, i, comm, &requests[as_size(i)]);
      MPI_Isend(out.data() + at, bytes, MPI_BYTE, next, i, comm, &requests[as_size(count + i)]);
    }
  }
  int wait() { return MPI_Waitall(2 * count, requests.data(), MPI_STATUSES_IGNORE); }
  void check() const { EXPECT_TRUE(same(in.read(), pattern(as_size(bytes * count), seed_of(previous)))); }
  void run() {
    start();
    wait();
    check();
  }

  int bytes, count;
  Array out, in;
  std::vector<MPI_Request> requests;
};

// The first messages load the kernels and make the mailboxes, and a launch that was late has its back-off.
void warm_up() {
  for (int round = 0; round < 4; ++round) {
    for (const int bytes : {tiny_bytes, eager_bytes, mailbox_bytes()})
      Exchange(Memory::device, Memory::device, bytes).run();
    MPI_Barrier(world);
  }
}

class Concurrent : public testing::Test {
 protected:
  void SetUp() override {
    if (ranks == 1 || on_any_rank(!concurrent(rank, next))) GTEST_SKIP() << "the ranks take turns";
    warm_up();
  }

 private:
  Deadline deadline_ = watchdog();
};

TEST_F(Concurrent, TheMailboxServesEveryKindOfGpuMemory) {
  for (const Memory from : {Memory::device, Memory::pool, Memory::vmm, Memory::managed}) {
    for (const Memory to : {Memory::device, Memory::pool, Memory::vmm, Memory::managed}) {
      const RoutesTaken routes("received");
      Exchange(from, to, mailbox_bytes() + 1).run();
      EXPECT_TRUE(!routes_are_certain() || routes.names() == "mailbox") << from << " to " << to;
    }
  }
}

TEST_F(Concurrent, DerivedTypesTakeTheShortPath) {
  for (const int blocks : {5, mailbox_bytes() / 4}) {
    const Type spread = vector_type(blocks, 1, 3, MPI_INT);
    const Type other = vector_type(blocks, 1, 2, MPI_INT);
    const std::size_t span = as_size(12 * blocks);
    Bytes sent = pattern(span, seed_of(rank));
    Bytes expected = pattern(span, 99);
    const Array out(Memory::device, sent);
    const Array in(Memory::pool, expected);
    PMPI_Sendrecv(sent.data(), 1, spread, next, 0, expected.data(), 1, other, previous, 0, world,
                  MPI_STATUS_IGNORE);
    MPI_Barrier(world);
    const RoutesTaken routes("received");
    const Launches launches;
    MPI_Sendrecv(out.data(), 1, spread, next, 0, in.data(), 1, other, previous, 0, world, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), expected));
    if (!routes_are_certain()) continue;
    EXPECT_EQ(routes.names(), blocks == 5 ? "eager" : "mailbox");
    EXPECT_LE(launches.count(), blocks == 5 ? 1 : 2);
  }
}

TEST_F(Concurrent, OneLaunchServesAWholeWaitall) {
  Exchange exchange(Memory::device, Memory::device, tiny_bytes, 26);
  const Launches launches;
  exchange.run();
  EXPECT_TRUE(!routes_are_certain() || launches.count() == 1) << launches.count();
}

TEST_F(Concurrent, OneLaunchServesASmallCollective) {
  constexpr int count = 3;
  const std::size_t all = as_size(count * ranks);
  const std::vector<std::function<void(void*, void*)>> calls{
      [](void* in, void* out) { MPI_Allreduce(in, out, count, MPI_INT, MPI_BXOR, world); },
      [](void*, void* out) { MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_INT, MPI_MAX, world); },
      [](void* in, void* out) { MPI_Reduce(in, out, count, MPI_INT, MPI_MIN, 1, world); },
      [](void*, void* out) { MPI_Bcast(out, count, MPI_INT, 1, world); },
      [](void* in, void* out) { MPI_Allgather(in, count, MPI_INT, out, count, MPI_INT, world); },
      [](void* in, void* out) { MPI_Alltoall(in, count, MPI_INT, out, count, MPI_INT, world); }};
  for (const auto& call : calls) {
    Bytes input = pattern(4 * all, seed_of(rank));
    Bytes output = pattern(4 * all, seed_of(rank, 1));
    const Array in(Memory::device, input);
    const Array out(rank == 0 ? Memory::host : Memory::device, output);
    call(input.data(), output.data());
    const Launches launches;
    call(rank == 0 ? input.data() : in.data(), out.data());
    EXPECT_TRUE(same(out.read(), output));
    EXPECT_TRUE(!routes_are_certain() || launches.count() == (rank == 0 ? 0 : 1)) << launches.count();
  }
}

TEST_F(Concurrent, AFullMailboxFallsBack) {
  const std::size_t mailbox = std::min(2 * MiB, ferry::settings().device_pool / 16);
  Exchange exchange(Memory::device, Memory::device, static_cast<int>(mailbox / 16), 24);
  const RoutesTaken routes("received");
  exchange.run();
  EXPECT_NE(routes.names(), "mailbox");
  EXPECT_TRUE(!routes_are_certain() || routes.names().find("mailbox") != std::string::npos) << routes.names();
}

TEST_F(Concurrent, AReceiveThatCannotUseItsSlotStillGetsTheData) {
  Exchange(Memory::device, Memory::host, mailbox_bytes()).run();
  const Lenient lenient;
  Exchange cut(Memory::device, Memory::device, mailbox_bytes());
  const int code = MPI_Sendrecv(cut.out.data(), cut.bytes, MPI_BYTE, next, 0, cut.in.data(), cut.bytes - 1,
                                MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, lenient.comm, MPI_STATUS_IGNORE);
  EXPECT_EQ(class_of(code), MPI_ERR_TRUNCATE);
  Bytes expected = pattern(as_size(cut.bytes), seed_of(previous));
  expected.back() = 0;
  EXPECT_TRUE(same(cut.in.read(), expected));
}

TEST_F(Concurrent, ASendThatIsNotWaitedForArrives) {
  Exchange exchange(Memory::device, Memory::device, mailbox_bytes());
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Isend(exchange.out.data(), exchange.bytes, MPI_BYTE, 1, 0, world, &request);
  if (rank == 1) MPI_Recv(exchange.in.data(), exchange.bytes, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
  PMPI_Barrier(world);
  wait_on(request);
  if (rank == 1) exchange.check();
}

TEST_F(Concurrent, NoKernelWaitsOnceTheCallHasReturned) {
  for (const int bytes : {tiny_bytes, eager_bytes, mailbox_bytes()}) {
    Exchange late(Memory::device, Memory::device, bytes);
    const Array soon(Memory::device, Bytes(8));
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(late.in.data(), bytes, MPI_BYTE, previous, 1, world, requests.data());
    MPI_Irecv(soon.data(), 8, MPI_BYTE, previous, 2, world, &requests[1]);
    MPI_Request sending = MPI_REQUEST_NULL;
    const auto start = std::chrono::steady_clock::now();
    MPI_Send(Bytes(8).data(), 8, MPI_BYTE, next, 2, world);
    int index = -1;
    MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
    EXPECT_EQ(index, 1);
    must(cudaDeviceSynchronize());
    { const Array freed(Memory::device, Bytes(8)); }
    EXPECT_TRUE(!routes_are_certain() ||
                std::chrono::steady_clock::now() - start < ferry::settings().kernel_wait);
    MPI_Barrier(world);
    MPI_Isend(late.out.data(), bytes, MPI_BYTE, next, 1, world, &sending);
    must(cudaDeviceSynchronize());
    wait_on(requests[0]);
    wait_on(sending);
    late.check();
  }
}

TEST_F(Concurrent, PersistentRequestsSetNothingUpAgain) {
  if (!on_simulator() || !routes_are_certain()) GTEST_SKIP() << "it watches the simulator's calls";
  static std::atomic<int> set_up_calls;
  set_up_calls = 0;
  for (const int bytes : {tiny_bytes, eager_bytes, mailbox_bytes()}) {
    Exchange exchange(Memory::device, Memory::device, bytes);
    exchange.requests.resize(2);
    MPI_Recv_init(exchange.in.data(), bytes, MPI_BYTE, previous, 0, world, exchange.requests.data());
    MPI_Send_init(exchange.out.data(), bytes, MPI_BYTE, next, 0, world, &exchange.requests[1]);
    set_driver_hook([](const char* call) {
      for (const char* kind : {"cuMem", "cuIpcOpen", "cuIpcGet", "cuModule", "cuStreamCreate"})
        set_up_calls += std::string_view(call).starts_with(kind) ? 1 : 0;
    });
    for (int start = 0; start < 5; ++start) {
      MPI_Startall(2, exchange.requests.data());
      exchange.wait();
    }
    set_driver_hook(nullptr);
    exchange.check();
    for (MPI_Request& request : exchange.requests) MPI_Request_free(&request);
  }
  EXPECT_EQ(set_up_calls, 0);
}

// It must be the job's first test, with the default pool.
TEST(Mailboxes, TakeAtMostSixteenMiB) {
  if (on_any_rank(!concurrent(rank, next))) GTEST_SKIP() << "the ranks take turns";
  const Array out(Memory::device, Bytes(as_size(mailbox_bytes())));
  const Array in(Memory::device, Bytes(as_size(mailbox_bytes())));
  for (int distance = 1; distance < ranks; ++distance) {
    const RoutesTaken routes("received");
    for (int round = 0; round < 4; ++round)
      MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, (rank + distance) % ranks, 0, in.data(), in.size(),
                   MPI_BYTE, (rank + ranks - distance) % ranks, 0, world, MPI_STATUS_IGNORE);
    EXPECT_NE(routes.names().find("mailbox"), std::string::npos);
  }
  EXPECT_LE(ferry_counter("device_bytes"), 16 * MiB);
}

// These need a wait that runs out.
class Impatient : public Concurrent {
  void SetUp() override {
    if (routes_are_certain()) GTEST_SKIP() << "FERRY_KERNEL_WAIT is long";
    Concurrent::SetUp();
  }
};

TEST_F(Impatient, TheHostTakesOverFromAKernelThatHasWaitedTooLong) {
  for (const int bytes : {tiny_bytes, eager_bytes, mailbox_bytes()}) {
    Exchange exchange(Memory::device, Memory::device, bytes);
    if (rank == 0) hold_stream(nullptr);
    exchange.run();
  }
}

TEST_F(Impatient, CallsGoOnWhileTheGpuIsFull) {
  const std::vector<std::function<void(Exchange&)>> forms{
      [](Exchange& exchange) {
        exchange.start();
        exchange.wait();
      },
      [](Exchange& exchange) { ring(exchange.out, exchange.in); }};
  for (const int full_rank : {0, 1}) {
    for (const int bytes : {tiny_bytes, eager_bytes, mailbox_bytes()}) {
      for (const auto& form : forms) {
        Exchange exchange(Memory::device, Memory::device, bytes);
        const Array sum(Memory::device, repeated(1, 2));
        FullGpu gpu;
        MPI_Barrier(world);
        if (rank == full_rank) gpu.fill();
        MPI_Barrier(world);
        form(exchange);
        allreduce_sum(sum, world);
        MPI_Barrier(world);
        EXPECT_TRUE(gpu.release()) << "the calls waited for room";
        exchange.check();
        EXPECT_TRUE(same(sum.read(), repeated(ranks, 2)));
        std::this_thread::sleep_for(5ms);
        warm_up();
      }
    }
  }
}

TEST_F(Impatient, ACancelledKernelWritesNothing) {
  if (!on_simulator()) GTEST_SKIP() << "a GPU that is full may not take the test's own write";
  std::this_thread::sleep_for(1100ms);  // the longest back-off
  Exchange exchange(Memory::device, Memory::device, eager_bytes);
  const Bytes mark = pattern(eager_bytes, 7);
  FullGpu gpu;
  gpu.fill();
  exchange.run();
  exchange.in.write(mark);
  gpu.release();
  must(cudaDeviceSynchronize());
  EXPECT_TRUE(same(exchange.in.read(), mark));
}

TEST_F(Impatient, AWaitThatRunsOutIsAnError) {
  if (ferry::settings().wait_limit == 0s) GTEST_SKIP() << "FERRY_WAIT_LIMIT is not set";
  std::this_thread::sleep_for(1100ms);  // the longest back-off
  const Lenient lenient;
  Exchange exchange(Memory::device, Memory::device, mailbox_bytes());
  MPI_Request request = MPI_REQUEST_NULL;
  {
    std::optional<Blockage> blockage;
    if (rank == 0) {
      blockage.emplace(nullptr);
      MPI_Isend(exchange.out.data(), exchange.bytes, MPI_BYTE, 1, 0, lenient.comm, &request);
    } else if (rank == 1) {
      EXPECT_EQ(class_of(MPI_Recv(exchange.in.data(), exchange.bytes, MPI_BYTE, 0, 0, lenient.comm,
                                  MPI_STATUS_IGNORE)),
                MPI_ERR_OTHER);
    }
    MPI_Barrier(world);
  }
  EXPECT_EQ(class_of(wait_on(request)), rank == 0 ? MPI_ERR_OTHER : MPI_SUCCESS);
  exchange.run();
}

TEST(TimeSliced, NoKernelWaitsAndThereIsNoMailbox) {
  if (ranks == 1 || on_any_rank(concurrent(rank, next))) GTEST_SKIP() << "the ranks are concurrent";
  const Launches launches;
  const RoutesTaken routes("received");
  warm_up();
  EXPECT_EQ(launches.count(), 0);
  EXPECT_EQ(routes.names().find("mailbox"), std::string::npos);
}

TEST(NoPeerAccess, MessagesGoThroughTheHost) {
  warm_up();
  const RoutesTaken routes("received");
  Exchange(Memory::device, Memory::device, mailbox_bytes()).run();
  EXPECT_EQ(routes.names(), "shared");
}

// Each step's sizes and calls are the same on all ranks, and its delays are not. The buffers are windows into
// one random array, so that stale data differs from fresh. TEST_STEPS gives their number.
TEST(RandomSteps, GiveNoWrongByte) {
  constexpr int most_messages = 3, steps_per_check = 50;
  const char* const wanted = std::getenv("TEST_STEPS");
  const long steps = wanted != nullptr ? std::stol(wanted) : 300;
  const std::size_t longest = 8 * ferry::settings().eager_limit;
  const Bytes theirs = pattern(2 * longest, seed_of(previous));
  const Array out(Memory::device, pattern(2 * longest, seed_of(rank)));
  Bytes expected(longest * most_messages * steps_per_check);
  const Array in(Memory::device, expected);
  std::mt19937 shared(5);  // NOLINT(cert-msc51-cpp)
  std::mt19937 own(seed_of(rank));
  const auto delay = [&] {
    const auto length = std::chrono::microseconds(own() % 200 == 0 ? own() % 600 : own() % 8);
    for (const auto end = std::chrono::steady_clock::now() + length; std::chrono::steady_clock::now() < end;)
      continue;
  };
  std::size_t filled = 0;
  for (long step = 1; step <= steps; ++step) {
    std::vector<MPI_Request> requests;
    const bool blocks = shared() % 4 == 0;
    for (auto left = 1 + shared() % most_messages; left > 0; --left) {
      const std::size_t bytes = 1 + shared() % (longest >> shared() % 10);
      const std::size_t from = shared() % longest / 16 * 16 + (shared() % 8 == 0 ? 1 : 0);
      const int count = static_cast<int>(bytes);
      std::copy_n(&theirs[from], bytes, &expected[filled]);
      void* const to = in.data() + std::exchange(filled, filled + (bytes + 15) / 16 * 16);
      if (blocks) {
        MPI_Sendrecv(out.data() + from, count, MPI_BYTE, next, 0, to, count, MPI_BYTE, previous, 0, world,
                     MPI_STATUS_IGNORE);
      } else {
        MPI_Irecv(to, count, MPI_BYTE, previous, 0, world, &requests.emplace_back());
        MPI_Isend(out.data() + from, count, MPI_BYTE, next, 0, world, &requests.emplace_back());
      }
      delay();
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    if (step % steps_per_check != 0 && step != steps) continue;
    Bytes got(filled);
    must(cudaMemcpy(got.data(), in.data(), filled, cudaMemcpyDeviceToHost));
    const bool wrong = !std::equal(got.begin(), got.end(), expected.begin());
    EXPECT_FALSE(wrong) << "by step " << step;
    if (on_any_rank(wrong)) return;
    filled = 0;
  }
}

}  // namespace
}  // namespace test
