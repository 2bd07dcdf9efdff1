// A program sees the threads, and the timing of writes to host memory, that the bare MPI would give it.
#include <filesystem>
#include <thread>

#include "harness/simulator.hpp"
#include "harness/thread_check.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST(HostTraffic, TheHostMpiRunsAtTheLevelThatTheProgramAskedFor) {
  const int asked = has_flag("--threads") ? MPI_THREAD_MULTIPLE : thread_level_asked();
  int told = -1;
  int real = -1;
  MPI_Query_thread(&told);
  PMPI_Query_thread(&real);
  EXPECT_EQ(told, asked);
  EXPECT_EQ(real, helper_calls_mpi ? MPI_THREAD_MULTIPLE : asked);
}

// The barrier lets the host MPI match the message.
TEST(HostTraffic, IsWrittenOnlyInsideTheReceiversCalls) {
  if (ranks == 1 || helper_calls_mpi) GTEST_SKIP() << "needs two ranks without threads";
  const std::size_t bytes = 2 * ferry::settings().pinned_threshold;
  for (const Memory from : {Memory::pinned, Memory::host}) {
    for (const Memory to : {Memory::pinned, Memory::host}) {
      const Array array(rank == 0 ? from : to, Bytes(bytes, rank == 0 ? 1 : 0));
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank == 1) MPI_Irecv(array.data(), array.size(), MPI_BYTE, 0, 0, world, &request);
      if (rank == 0) MPI_Isend(array.data(), array.size(), MPI_BYTE, 1, 0, world, &request);
      MPI_Barrier(world);
      const Bytes after_call = array.read();
      std::this_thread::sleep_for(40ms);
      EXPECT_TRUE(same(array.read(), after_call)) << from << " to " << to;
      wait_on(request);
      EXPECT_TRUE(rank != 1 || same(array.read(), Bytes(bytes, 1)));
    }
  }
}

std::thread::id own_thread;
std::atomic<int> calls_on_own_thread, calls_elsewhere;

void note_thread() { ++(std::this_thread::get_id() == own_thread ? calls_on_own_thread : calls_elsewhere); }

void note_error(MPI_Comm*, int*, ...) { note_thread(); }

class UserCode : public testing::Test {
 protected:
  void SetUp() override {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (ranks == 1 || level == MPI_THREAD_MULTIPLE) GTEST_SKIP() << "needs two ranks without threads";
    own_thread = std::this_thread::get_id();
    calls_on_own_thread = calls_elsewhere = 0;
  }
};

MPI_Op sum_that_notes_its_thread() {
  const auto add = [](void* in, void* in_out, int* count, MPI_Datatype*) {
    note_thread();
    for (int i = 0; i < *count; ++i) static_cast<int*>(in_out)[i] += static_cast<int*>(in)[i];
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 1, &op);
  return op;
}

TEST_F(UserCode, AnOperationRunsOnTheProgramsThread) {
  MPI_Op op = sum_that_notes_its_thread();
  for (const Memory memory : {Memory::device, Memory::host}) {
    for (const int count : {2, 5 * large_int_count()}) {
      const Array array(memory, repeated(1, count));
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, op, world, &request);
      std::this_thread::sleep_for(30ms);
      wait_on(request);
      MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_INT, op, world);
      EXPECT_TRUE(same(array.read(), repeated(ranks * ranks, count)));
    }
  }
  MPI_Op_free(&op);
  EXPECT_TRUE(on_any_rank(calls_on_own_thread > 0));
  EXPECT_EQ(calls_elsewhere, 0);
}

// Rank 1 comes to the barrier only once rank 0, which is blocked in it, has taken its GPU message.
TEST_F(UserCode, AnOperationStaysOnTheProgramsThreadWhileThatIsBlocked) {
#ifndef OPEN_MPI
  if (helper_calls_mpi) GTEST_SKIP() << "only Open MPI polls for a program that is blocked";
#endif
  const Deadline guard = watchdog();
  MPI_Op op = sum_that_notes_its_thread();
  const Array data(Memory::device, Bytes(3 * MiB, rank == 1 ? 1 : 0));
  constexpr int rounds = 20;
  std::array<MPI_Request, rounds + 1> requests{};
  std::array<int, rounds> sums{};
  sums.fill(1);
  requests.back() = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(data.data(), data.size(), MPI_BYTE, 1, 0, world, &requests.back());
  for (std::size_t i = 0; i < rounds; ++i) {
    if (rank == 1) std::this_thread::sleep_for(2ms);
    MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, op, world, &requests[i]);
  }
  if (rank == 1) MPI_Send(data.data(), data.size(), MPI_BYTE, 0, 0, world);
  MPI_Barrier(world);
  MPI_Waitall(rounds + 1, requests.data(), MPI_STATUSES_IGNORE);
  MPI_Op_free(&op);
  EXPECT_EQ(std::ranges::count(sums, ranks), rounds);
  EXPECT_TRUE(rank > 1 || same(data.read(), Bytes(3 * MiB, 1)));
  EXPECT_EQ(calls_elsewhere, 0);
}

TEST_F(UserCode, AnErrorHandlerRunsOnTheProgramsThread) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  const Lenient copy;
  for (MPI_Comm comm : {copy.comm, world}) MPI_Comm_set_errhandler(comm, handler);
  for (const std::size_t bytes : one_size_per_route()) {
    const Array out(Memory::device, Bytes(bytes));
    std::array<MPI_Request, 2> requests{};
    const Array in(Memory::device, Bytes(bytes / 2));
    MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, 0, copy.comm, requests.data());
    MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, copy.comm, &requests[1]);
    MPI_Barrier(world);
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(class_of(wait_on(requests[0])), MPI_ERR_TRUNCATE);
    wait_on(requests[1]);
  }
  MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  EXPECT_EQ(calls_on_own_thread, 3);
  EXPECT_EQ(calls_elsewhere, 0);
}

TEST(HostTraffic, AnAssertionOfHostMemorySavesThePointerCheck) {
  if (!on_simulator()) GTEST_SKIP() << "needs the simulator";
  const auto driver_calls_on = [](const char* kinds) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_memory_alloc_kinds", kinds);
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup_with_info(world, info, &comm);
    MPI_Info_free(&info);
    std::vector<int> out(64 * KiB, rank);
    std::vector<int> in(out.size());
    own_thread = std::this_thread::get_id();
    calls_on_own_thread = 0;
    set_driver_hook([](const char*) { note_thread(); });
    MPI_Sendrecv(&out.back(), 1, MPI_INT, next, 0, &in.back(), 1, MPI_INT, previous, 0, comm,
                 MPI_STATUS_IGNORE);
    MPI_Allreduce(out.data(), in.data(), 1, MPI_INT, MPI_MAX, comm);
    set_driver_hook(nullptr);
    EXPECT_EQ(std::pair(in.front(), in.back()), std::pair(ranks - 1, previous));
    MPI_Comm_free(&comm);
    return calls_on_own_thread.load();
  };
  EXPECT_GT(driver_calls_on(("system," + device_kind()).c_str()), 0);
  EXPECT_EQ(driver_calls_on("system,mpi"), 0);
}

TEST(HostTraffic, GpuBuffersGetTheirRouteBackAfterALongRunOfHostCollectives) {
  if (ranks == 1) GTEST_SKIP() << "needs two ranks";
  const Lenient copy;
  const auto route_of_sum = [&](Memory memory, MPI_Comm comm) {
    const Array array(memory, repeated(1));
    const RoutesTaken routes("collectives");
    allreduce_sum(array, comm);
    EXPECT_TRUE(same(array.read(), repeated(ranks)));
    return routes.names();
  };
  for (int round = 0; round < 40; ++round) route_of_sum(Memory::host, copy.comm);
  for (int round = 0; round < 12; ++round) route_of_sum(Memory::device, copy.comm);
  const Lenient fresh;
  EXPECT_EQ(route_of_sum(Memory::device, copy.comm), route_of_sum(Memory::device, fresh.comm));
}

// Each wake-up costs microseconds, so so few of them keep it under a thousandth of a core.
TEST(Idle, TheHelperWakesOnlyAFewTimesASecond) {
  const auto wake_ups = [] {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (std::string name; std::ifstream(task.path() / "comm") >> name && name == "ferry-helper")
        return status_number(task.path() / "status", "voluntary_ctxt_switches:");
    }
    return std::size_t{0};
  };
  const std::size_t bytes = one_size_per_route()[2];
  const Array out(Memory::device, Bytes(bytes));
  const Array in(Memory::device, Bytes(bytes));
  ring(out, in);
  MPI_Request pending = MPI_REQUEST_NULL;
  MPI_Irecv(in.data(), in.size(), MPI_BYTE, previous, 0, world, &pending);
  std::this_thread::sleep_for(400ms);
  const std::size_t before = wake_ups();
  const auto start = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(500ms);
  EXPECT_LE(wake_ups() - before, (std::chrono::steady_clock::now() - start) / 40ms);
  MPI_Barrier(world);
  MPI_Send(out.data(), out.size(), MPI_BYTE, next, 0, world);
  wait_on(pending);
  if (before == 0) GTEST_SKIP() << "the system does not count them";
}

}  // namespace
}  // namespace test
