// Whatever fails, a call gives right data or an error, and no rank waits for ever.
#include <thread>

#include "harness/simulator.hpp"
#include "mpi/enqueuing.hpp"

namespace test {
namespace {

Bytes ints(std::size_t bytes, int value) { return bytes_of(std::vector(bytes / sizeof(int), value)); }

// Run with FERRY_SIM_FAIL.
class Failing : public testing::Test {
 protected:
  void judge(int code, const Array& array, const Bytes& expected) {
    if (code == MPI_SUCCESS) {
      EXPECT_TRUE(same(array.read(), expected));
    } else {
      const int kind = class_of(code);
      EXPECT_TRUE(kind == MPI_ERR_OTHER || kind == MPI_ERR_BUFFER) << kind;
    }
  }

  void exchange(Memory from, Memory to, std::size_t bytes, int step) {
    const Type type = vector_type(static_cast<int>(bytes / 8), 4 * step, 8, MPI_BYTE);
    const Array out(from, pattern(bytes, seed_of(rank, step)));
    const Array in(to, pattern(bytes, seed_of(previous, step)));
    Bytes blank = in.read();
    for (std::size_t at = 0; at < bytes; at += 8) blank[at] ^= 1U;
    in.write(blank);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Isend(out.data(), 1, type, next, 0, lenient.comm, &send);
    judge(MPI_Recv(in.data(), 1, type, previous, 0, lenient.comm, MPI_STATUS_IGNORE), in,
          pattern(bytes, seed_of(previous, step)));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    judge(MPI_Sendrecv_replace(out.data(), out.size(), MPI_BYTE, next, 0, previous, 0, lenient.comm,
                               MPI_STATUS_IGNORE),
          out, pattern(bytes, seed_of(previous, step)));
  }

  // A pool's allocation is mapped at its second use.
  void exchange_virtual_memory() {
    const std::size_t bytes = one_size_per_route()[2];
    const Array out(Memory::shareable_vmm, pattern(bytes, seed_of(rank))), in(Memory::vmm, Bytes(bytes));
    judge(MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, in.data(), in.size(), MPI_BYTE, previous, 0,
                       lenient.comm, MPI_STATUS_IGNORE),
          in, pattern(bytes, seed_of(previous)));
  }

  void copy_between_gpus() {
    const std::size_t bytes = one_size_per_route()[2];
    const Array in(Memory::pool, Bytes(bytes));
    must(cudaSetDevice(1 - gpu_of(rank)));
    const Array out(Memory::pool, pattern(bytes, 1));
    must(cudaSetDevice(gpu_of(rank)));
    judge(MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, rank, 0, in.data(), in.size(), MPI_BYTE, rank, 0,
                       lenient.comm, MPI_STATUS_IGNORE),
          in, pattern(bytes, 1));
  }

  void collect(Memory memory, std::size_t bytes) {
    const int count = static_cast<int>(bytes / sizeof(int));
    const Array sums(memory, ints(bytes, 1));
    judge(MPI_Allreduce(MPI_IN_PLACE, sums.data(), count, MPI_INT, MPI_SUM, lenient.comm), sums,
          ints(bytes, ranks));
    const Array spread(memory, ints(bytes, rank));
    judge(MPI_Bcast(spread.data(), count, MPI_INT, 0, lenient.comm), spread, ints(bytes, 0));
    const Array mine(memory, ints(bytes, 7));
    const Array all(Memory::device, Bytes(bytes * static_cast<std::size_t>(ranks)));
    MPI_Request request = MPI_REQUEST_NULL;
    const int code =
        MPI_Iallgather(mine.data(), count, MPI_INT, all.data(), count, MPI_INT, lenient.comm, &request);
    judge(code != MPI_SUCCESS ? code : MPI_Wait(&request, MPI_STATUS_IGNORE), all,
          ints(bytes * static_cast<std::size_t>(ranks), 7));
  }

  void reach(Memory memory, std::size_t bytes) {
    const int count = static_cast<int>(bytes / sizeof(int));
    const Array exposed(memory, ints(bytes, rank));
    const Array result(Memory::device, ints(bytes, -1));
    const Array ones(Memory::device, ints(bytes, 1));
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), exposed.size(), 1, MPI_INFO_NULL, lenient.comm, &window);
    if (window == MPI_WIN_NULL) return;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    const auto closing = [&](int code) { return std::max(code, MPI_Win_fence(0, window)); };
    MPI_Win_fence(0, window);
    judge(closing(MPI_Get(result.data(), count, MPI_INT, next, 0, count, MPI_INT, window)), result,
          ints(bytes, next));
    for (int added = 0, code = MPI_SUCCESS; added < 2; ++added) {
      code = closing(code != MPI_SUCCESS
                         ? code
                         : MPI_Get_accumulate(ones.data(), count, MPI_INT, result.data(), count, MPI_INT,
                                              next, 0, count, MPI_INT, MPI_SUM, window));
      judge(code, result, ints(bytes, next + added));
    }
    MPI_Win_free(&window);
  }

  void allocate_window() {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "ferry_memory_kind", device_kind().c_str());
    void* base = nullptr;
    MPI_Win window = MPI_WIN_NULL;
    const int code = MPI_Win_allocate(64, 1, info, lenient.comm, &base, &window);
    MPI_Info_free(&info);
    EXPECT_TRUE(code != MPI_SUCCESS || window != MPI_WIN_NULL);
    if (window != MPI_WIN_NULL) MPI_Win_free(&window);
  }

  void exchange_behind_a_stream() {
    cudaStream_t stream = nullptr;
    must(cudaStreamCreate(&stream));
    {
      const ferry::FollowStream follow(stream);
      exchange(Memory::device, Memory::device, one_size_per_route()[1], 2);
    }
    must(cudaStreamDestroy(stream));
  }

  // A failure may come late, and ruins a capture.
  void exchange_on_a_stream(bool captures) {
    const Array out(Memory::device, ints(2 * KiB, rank)), in(Memory::device, ints(2 * KiB, -1));
    const OwnStream stream;
    const ferry::EnqueueOn enqueuing(stream);
    if (captures) must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    int code = MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, in.data(), in.size(), MPI_BYTE,
                            previous, 0, lenient.comm, MPI_STATUS_IGNORE);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replayed = nullptr;
    if (captures && cudaStreamEndCapture(stream, &graph) == cudaSuccess) {
      must(cudaGraphInstantiateWithFlags(&replayed, graph, 0));
      must(cudaGraphLaunch(replayed, stream));
    }
    stream.finish();
    PMPI_Barrier(world);
    code = std::max(code, take_late_failures());
    judge(code, in, ints(2 * KiB, previous));
    if (replayed != nullptr) must(cudaGraphExecDestroy(replayed));
    if (graph != nullptr) must(cudaGraphDestroy(graph));
    // A sender's stream need not have waited, so its watchdog may have yet to see that the receiver failed.
    if (on_any_rank(code != MPI_SUCCESS)) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    take_late_failures();
  }

  int take_late_failures() {
    int code = MPI_SUCCESS;
    for (int found = 0, late = MPI_ERR_OTHER; late != MPI_SUCCESS; code = std::max(code, late))
      late = MPI_Iprobe(MPI_ANY_SOURCE, 99, lenient.comm, &found, MPI_STATUS_IGNORE);
    return code;
  }

  const Lenient lenient;
};

TEST_F(Failing, EveryCallGivesRightDataOrAnError) {
  for (const std::size_t bytes : one_size_per_route()) {
    exchange(Memory::device, Memory::device, bytes, 2);
    exchange(Memory::pool, Memory::device, bytes, 1);
    exchange(Memory::device, Memory::host, bytes, 1);
    collect(Memory::device, bytes);
  }
  exchange(Memory::pool, Memory::pool, 8 * one_size_per_route()[2], 2);
  exchange_virtual_memory();
  collect(Memory::pool, one_size_per_route()[2]);
  reach(Memory::device, 24);
  reach(Memory::pool, one_size_per_route()[2]);
  allocate_window();
  exchange_behind_a_stream();
  const Array array(Memory::device, ints(8, 0));
  MPI_Request request = MPI_REQUEST_NULL;
  FERRY_PERSISTENT(Bcast)(array.data(), 2, MPI_INT, 0, lenient.comm, MPI_INFO_NULL, &request);
  for (int start = 1; start <= 3; ++start) {
    array.write(ints(8, start - rank));
    MPI_Start(&request);
    judge(MPI_Wait(&request, MPI_STATUS_IGNORE), array, ints(8, start));
  }
  MPI_Request_free(&request);

  // Ferry has to make the buffer's context current itself.
  array.write(ints(8, rank));
  cuCtxSetCurrent(nullptr);
  const int error = MPI_Bcast(array.data(), 2, MPI_INT, 0, lenient.comm);
  must(cudaSetDevice(gpu_of(rank)));
  judge(error, array, ints(8, 0));

  for (const bool captures : {false, false, true}) exchange_on_a_stream(captures);
  copy_between_gpus();
}

// Run with FERRY_SIM_FAIL=cuIpcCloseMemHandle, which Ferry calls some time after a peer has freed a buffer.
TEST(Unmapping, MessagesArriveAfterItHasFailed) {
  for (int round = 0; round < 2; ++round) {
    {
      const Array out(Memory::device, pattern(4 * MiB, seed_of(rank, round)));
      const Array in(Memory::device, Bytes(4 * MiB));
      ring(out, in);
      EXPECT_TRUE(same(in.read(), pattern(4 * MiB, seed_of(previous, round))));
    }
    for (int tries = 0; tries < 500 && !on_any_rank(has_failed("cuIpcCloseMemHandle")); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(Errors, ABufferThatOverrunsItsAllocationFailsAtBothEnds) {
  const Lenient lenient;
  for (const std::size_t bytes : one_size_per_route()) {
    const Array array(Memory::device, Bytes(bytes));
    const Array good(Memory::device, Bytes(bytes)), on_host(Memory::host, Bytes(bytes));
    MPI_Request send = MPI_REQUEST_NULL;
    for (const Array* in : {&good, &on_host}) {
      MPI_Request receive = MPI_REQUEST_NULL;
      MPI_Irecv(in->data(), in->size(), MPI_BYTE, previous, 0, lenient.comm, &receive);
      for (int message = 0; message < 2; ++message) {
        MPI_Isend(array.data() + 1, array.size(), MPI_BYTE, next, 0, lenient.comm, &send);
        const int code = message == 0 ? MPI_Wait(&receive, MPI_STATUS_IGNORE)
                                      : MPI_Recv(in->data(), in->size(), MPI_BYTE, previous, 0, lenient.comm,
                                                 MPI_STATUS_IGNORE);
        EXPECT_EQ(class_of(code), MPI_ERR_OTHER) << bytes;
        EXPECT_EQ(class_of(MPI_Wait(&send, MPI_STATUS_IGNORE)), MPI_ERR_BUFFER);
      }
    }
    EXPECT_EQ(class_of(MPI_Sendrecv(array.data() + 1, array.size(), MPI_BYTE, next, 0, good.data(),
                                    good.size(), MPI_BYTE, previous, 0, lenient.comm, MPI_STATUS_IGNORE)),
              MPI_ERR_BUFFER)
        << "its own failure comes first";

    MPI_Issend(good.data(), good.size(), MPI_BYTE, next, 0, lenient.comm, &send);
    EXPECT_EQ(class_of(MPI_Recv(array.data() + 1, array.size(), MPI_BYTE, previous, 0, lenient.comm,
                                MPI_STATUS_IGNORE)),
              MPI_ERR_BUFFER);
    EXPECT_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
  }
}

TEST(Errors, ASmallCollectiveThatFailsOnOneRankFailsOnAll) {
  const Lenient lenient;
  const Array array(rank == 1 ? Memory::host : Memory::device, ints(16, 1));
  const auto blocking = [&](void* start) {
    return MPI_Allreduce(MPI_IN_PLACE, start, 4, MPI_INT, MPI_SUM, lenient.comm);
  };
  const auto nonblocking = [&](void* start) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, start, 4, MPI_INT, MPI_SUM, lenient.comm, &request);
    return MPI_Wait(&request, MPI_STATUS_IGNORE);
  };
  const auto persistent = [&](void* start) {
    MPI_Request request = MPI_REQUEST_NULL;
    FERRY_PERSISTENT(Allreduce)
    (MPI_IN_PLACE, start, 4, MPI_INT, MPI_SUM, lenient.comm, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    const int code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    return code;
  };
  for (const auto& sum : std::array<std::function<int(void*)>, 3>{blocking, nonblocking, persistent}) {
    EXPECT_EQ(class_of(sum(array.data() + (rank == 0 ? 4 : 0))), rank == 0 ? MPI_ERR_BUFFER : MPI_ERR_OTHER);
    array.write(ints(16, 1));
    EXPECT_EQ(sum(array.data()), MPI_SUCCESS);
    EXPECT_TRUE(same(array.read(), ints(16, ranks)));
  }
}

#if MPI_VERSION >= 4
TEST(Errors, APartitionedSendThatFailsFailsItsOwnReceive) {
  if (ranks == 1) GTEST_SKIP() << "MPICH 4.0 cannot send one to self";
  const Lenient lenient;
  for (const Memory memory : {Memory::host, Memory::device}) {
    if (rank > 1) break;
    std::optional<OwnContext> lost;
    std::array<std::optional<Array>, 2> arrays;
    std::array<MPI_Request, 2> requests{};
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (rank == 0 && i == 1) lost.emplace();
      void* const start =
          arrays.at(i).emplace(rank == 0 ? Memory::device : memory, ints(4 * MiB, rank + 1)).data();
      rank == 0
          ? MPI_Psend_init(start, 2, 2 * MiB, MPI_BYTE, 1, 0, lenient.comm, MPI_INFO_NULL, &requests.at(i))
          : MPI_Precv_init(start, 2, 2 * MiB, MPI_BYTE, 0, 0, lenient.comm, MPI_INFO_NULL, &requests.at(i));
    }
    for (const bool fails : {false, true}) {
      if (fails && rank == 0) arrays[1].reset();
      if (fails) lost.reset();
      MPI_Startall(2, requests.data());
      for (MPI_Request request : requests) {
        if (rank == 0) MPI_Pready_range(0, 1, request);
      }
      EXPECT_EQ(MPI_Wait(requests.data(), MPI_STATUS_IGNORE), MPI_SUCCESS);
      EXPECT_EQ(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) != MPI_SUCCESS, fails) << memory;
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}
#endif

}  // namespace
}  // namespace test
