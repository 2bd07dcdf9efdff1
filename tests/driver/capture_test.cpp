// What Ferry assumes of stream capture, graphs and stream memory operations.
#include <cuda.h>

#include <chrono>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

// A stream, and an event by which others follow it.
struct TestStream {
  explicit TestStream(unsigned kind = CU_STREAM_NON_BLOCKING) {
    must(cuStreamCreate(&handle, kind));
    must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  }
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;
  ~TestStream() {
    must(cuEventDestroy(event));
    must(cuStreamDestroy(handle));
  }

  void follow(const TestStream& other) const {
    must(cuEventRecord(other.event, other.handle));
    must(cuStreamWaitEvent(handle, other.event, 0));
  }
  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) const {
    must(cuStreamBeginCapture(handle, mode));
  }
  CUresult discard() const {
    CUgraph graph = nullptr;
    const CUresult result = cuStreamEndCapture(handle, &graph);
    if (graph != nullptr) must(cuGraphDestroy(graph));
    return result;
  }
  CUgraphExec instantiate() const {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    must(cuStreamEndCapture(handle, &graph));
    must(cuGraphInstantiateWithFlags(&executable, graph, 0));
    must(cuGraphDestroy(graph));
    return executable;
  }

  CUstream handle = nullptr;
  CUevent event = nullptr;
};

// A word of pinned memory. Its lower half serves 32-bit operations.
class PinnedWord {
 public:
  CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(array_.data()); }
  std::atomic_ref<std::uint64_t> value() const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(array_.data()));
  }

 private:
  Array array_{Memory::pinned, Bytes(8)};
};

bool holds_within_a_second(const auto& condition) {
  for (int tries = 0; tries < 1000 && !condition(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return condition();
}

void let_streams_run() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

void count_a_call(void* calls) { ++*static_cast<std::atomic<int>*>(calls); }

TEST(Driver, CapturedWorkRunsOnlyInReplaysAndAfreshInEach) {
  const Array from(Memory::device, Bytes(64));
  const Array to(Memory::pinned, Bytes(64));
  std::atomic<int> calls = 0;
  const TestStream stream;
  stream.begin();
  must(cudaMemcpyAsync(to.data(), from.data(), 64, cudaMemcpyDefault, stream.handle));
  must(cudaMemsetAsync(from.data(), 7, 64, stream.handle));
  must(cudaLaunchHostFunc(stream.handle, count_a_call, &calls));
  CUgraphExec executable = stream.instantiate();
  must(cudaDeviceSynchronize());
  EXPECT_EQ(calls, 0);
  for (int round = 1; round <= 3; ++round) {
    from.write(pattern(64, seed_of(rank, round)));
    must(cudaGraphLaunch(executable, stream.handle));
    must(cudaStreamSynchronize(stream.handle));
    EXPECT_TRUE(same(to.read(), pattern(64, seed_of(rank, round))));
    EXPECT_TRUE(same(from.read(), Bytes(64, 7)));
    EXPECT_EQ(calls, round);
  }
  must(cudaGraphExecDestroy(executable));
}

TEST(Driver, ReplaysOfOneGraphRunInOrderOnAnyStreams) {
  const PinnedWord go;
  std::atomic<int> calls = 0;
  const TestStream first, second;
  first.begin();
  must(cuLaunchHostFunc(first.handle, count_a_call, &calls));
  must(cuStreamWaitValue32(first.handle, go.address(), 1, CU_STREAM_WAIT_VALUE_EQ));
  CUgraphExec executable = first.instantiate();
  for (CUstream stream : {first.handle, second.handle}) must(cuGraphLaunch(executable, stream));
  EXPECT_TRUE(holds_within_a_second([&] { return calls > 0; }));
  let_streams_run();
  EXPECT_EQ(calls, 1);
  go.value() = 1;
  must(cuStreamSynchronize(second.handle));
  EXPECT_EQ(calls, 2);
  must(cuGraphExecDestroy(executable));
}

TEST(Driver, BranchesOfAGraphRunSideBySide) {
  const PinnedWord question, answer;
  const TestStream origin, branch;
  origin.begin();
  branch.follow(origin);
  must(cuStreamWaitValue32(origin.handle, question.address(), 1, CU_STREAM_WAIT_VALUE_EQ));
  must(cuStreamWriteValue32(origin.handle, answer.address(), 1, 0));
  must(cuStreamWriteValue32(branch.handle, question.address(), 1, 0));
  must(cuStreamWaitValue32(branch.handle, answer.address(), 1, CU_STREAM_WAIT_VALUE_EQ));
  origin.follow(branch);
  CUgraphExec executable = origin.instantiate();
  must(cuGraphLaunch(executable, origin.handle));
  EXPECT_TRUE(holds_within_a_second([&] { return cuStreamQuery(origin.handle) == CUDA_SUCCESS; }));
  question.value() = answer.value() = 1;  // so that a failure is no hang
  must(cuStreamSynchronize(origin.handle));
  must(cuGraphExecDestroy(executable));
}

TEST(Driver, ABranchMustBeJoined) {
  const PinnedWord word;
  const TestStream origin, branch;
  origin.begin();
  branch.follow(origin);
  must(cuStreamWriteValue32(branch.handle, word.address(), 1, 0));
  EXPECT_EQ(origin.discard(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST(Driver, AProhibitedCallInvalidatesTheCaptureInAnyMode) {
  const PinnedWord word;
  const TestStream stream(CU_STREAM_DEFAULT), outside;
  must(cuStreamWriteValue32(outside.handle, word.address(), 1, 0));
  must(cuEventRecord(outside.event, outside.handle));
  const auto expect_refusal = [&](CUresult error, const auto& call) {
    stream.begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    must(cuEventRecord(stream.event, stream.handle));
    EXPECT_EQ(call(), error);
    EXPECT_EQ(stream.discard(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) << error;
  };
  expect_refusal(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamQuery(stream.handle); });
  expect_refusal(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamSynchronize(stream.handle); });
  expect_refusal(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [] { return cuCtxSynchronize(); });
  expect_refusal(CUDA_ERROR_CAPTURED_EVENT, [&] { return cuEventQuery(stream.event); });
  expect_refusal(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 [&] { return cuMemsetD8Async(word.address(), 0, 8, CU_STREAM_LEGACY); });
  expect_refusal(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                 [&] { return cuStreamWaitEvent(stream.handle, outside.event, 0); });
}

TEST(Driver, AskingTheLegacyStreamLeavesACaptureValid) {
  for (const unsigned kind : {CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING}) {
    const TestStream stream(kind);
    CUstreamCaptureStatus status{};
    stream.begin();
    EXPECT_EQ(cuStreamIsCapturing(CU_STREAM_LEGACY, &status),
              kind == CU_STREAM_DEFAULT ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS);
    must(cuStreamIsCapturing(stream.handle, &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    EXPECT_EQ(stream.discard(), CUDA_SUCCESS);
  }
}

TEST(Driver, TheModesOfThreadAndCaptureDecideWhoMayAllocate) {
  constexpr auto global = CU_STREAM_CAPTURE_MODE_GLOBAL, local = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                 relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  struct ModeCase {
    CUstreamCaptureMode capture, thread;
    bool same_thread, allowed;
  };
  CUcontext context = nullptr;
  must(cuCtxGetCurrent(&context));
  const TestStream stream;
  for (const ModeCase each : {ModeCase{global, global, true, false}, ModeCase{local, local, true, false},
                              ModeCase{global, relaxed, true, true}, ModeCase{relaxed, global, true, true},
                              ModeCase{global, global, false, false}, ModeCase{global, local, false, true},
                              ModeCase{local, global, false, true}}) {
    SCOPED_TRACE(testing::Message() << each.capture << ' ' << each.thread << ' ' << each.same_thread);
    CUdeviceptr memory = 0;
    CUresult result = CUDA_SUCCESS;
    const auto allocate = [&] {
      CUstreamCaptureMode mode = each.thread;
      must(cuCtxSetCurrent(context));
      must(cuThreadExchangeStreamCaptureMode(&mode));
      result = cuMemAlloc(&memory, 64);
      must(cuThreadExchangeStreamCaptureMode(&mode));
    };
    stream.begin(each.capture);
    each.same_thread ? allocate() : std::thread(allocate).join();
    EXPECT_EQ(result, each.allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(stream.discard(), each.allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (result == CUDA_SUCCESS) must(cuMemFree(memory));
  }
}

TEST(Driver, AUserObjectOutlivesItsGraphAndItsLastLaunch) {
  static std::atomic<int> destroyed;
  destroyed = 0;
  const PinnedWord go;
  const TestStream stream;
  cudaStreamCaptureStatus status{};
  CUgraph graph = nullptr;
  CUuserObject object = nullptr;
  stream.begin();
  must(cuStreamWaitValue32(stream.handle, go.address(), 1, CU_STREAM_WAIT_VALUE_EQ));
  must(cudaStreamGetCaptureInfo(stream.handle, &status, nullptr, &graph));
  must(cuUserObjectCreate(&object, &destroyed, count_a_call, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  must(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = stream.instantiate();
  must(cuGraphLaunch(executable, stream.handle));
  std::thread release([&] {  // destroying may wait for the launch
    let_streams_run();
    EXPECT_EQ(destroyed, 0);
    go.value() = 1;
  });
  must(cuGraphExecDestroy(executable));
  release.join();
  must(cuStreamSynchronize(stream.handle));
  EXPECT_TRUE(holds_within_a_second([] { return destroyed == 1; }));
}

TEST(Driver, ABatchRunsInOrderAndItsWaitHoldsUpOnlyItsStream) {
  struct WaitCase {
    unsigned condition;
    std::uint64_t value, blocks, passes;
  };
  constexpr std::uint64_t high = 1ULL << 40, all = ~0ULL;
  const PinnedWord word, done;
  const TestStream waiting, other;
  for (const WaitCase each : {WaitCase{CU_STREAM_WAIT_VALUE_GEQ, high, high - 1, high + 1},
                              WaitCase{CU_STREAM_WAIT_VALUE_EQ, high, 2 * high, high},
                              WaitCase{CU_STREAM_WAIT_VALUE_AND, high, ~high, all},
                              WaitCase{CU_STREAM_WAIT_VALUE_NOR, ~high, high, 0}}) {
    SCOPED_TRACE(each.condition);
    word.value() = each.blocks;
    done.value() = 0;
    std::array<CUstreamBatchMemOpParams, 2> batch{};
    batch[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_64, word.address(), {}, each.condition, 0};
    batch[0].waitValue.value64 = each.value;
    batch[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, done.address(), {1}, 0, 0};
    must(cuStreamBatchMemOp(waiting.handle, 2, batch.data(), 0));
    let_streams_run();
    EXPECT_EQ(done.value(), 0U);
    must(cuStreamWriteValue64(other.handle, word.address(), each.passes, 0));
    EXPECT_TRUE(holds_within_a_second([&] { return done.value() == 1; }));
    word.value() = each.passes;  // so that a failure is no hang
    must(cuCtxSynchronize());
  }
}

TEST(Driver, FreeingAndSynchronisingWaitForAStreamThatAWaitHolds) {
  const PinnedWord go;
  const TestStream stream;
  CUdeviceptr memory = 0;
  must(cuMemAlloc(&memory, 4 * MiB));
  for (const unsigned round : {1U, 2U}) {
    must(cuStreamWaitValue32(stream.handle, go.address(), round, CU_STREAM_WAIT_VALUE_GEQ));
    const std::jthread release([&] {
      let_streams_run();
      go.value() = round;
    });
    must(round == 1 ? cuMemFree(memory) : cuCtxSynchronize());
    EXPECT_EQ(go.value(), round);
  }
}

}  // namespace
}  // namespace test
