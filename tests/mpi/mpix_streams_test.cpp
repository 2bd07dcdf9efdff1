// MPICH's streams and enqueue calls, on any MPI.
#include <dlfcn.h>

#include <algorithm>

#include "mpi/common.hpp"
// After the host MPI's own.
#include "ferry/mpi-ext/mpi-ext.h"

namespace test {
namespace {

constexpr std::array stream_memory{Memory::device, Memory::managed, Memory::pinned};

// One of MPICH's other stream calls, as the program would find it. Null if the host MPI lacks it.
template <class... Parameters>
auto mpich_call(const std::string& name) {
  void* const found =
      dlsym(RTLD_DEFAULT, ("P" + name).c_str()) != nullptr ? dlsym(RTLD_DEFAULT, name.c_str()) : nullptr;
  return reinterpret_cast<int (*)(Parameters...)>(found);
}

class MpixStreams : public testing::Test {
 protected:
  MpixStreams() {
    for (MPI_Comm each : {world, MPI_COMM_SELF}) MPI_Comm_set_errhandler(each, MPI_ERRORS_RETURN);
    must(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", ferry::vendor().is_hip ? "hipStream_t" : "cudaStream_t");
    EXPECT_EQ(MPIX_Info_set_hex(info, "value", static_cast<void*>(&side), sizeof(cudaStream_t)), MPI_SUCCESS);
    EXPECT_EQ(MPIX_Stream_create(info, &stream), MPI_SUCCESS);
    EXPECT_EQ(MPIX_Stream_comm_create(world, stream, &comm), MPI_SUCCESS);
  }
  ~MpixStreams() override {
    MPI_Comm_free(&comm);
    if (stream != MPIX_STREAM_NULL) MPIX_Stream_free(&stream);
    MPI_Info_free(&info);
    must(cudaStreamDestroy(side));
    for (MPI_Comm each : {world, MPI_COMM_SELF}) MPI_Comm_set_errhandler(each, MPI_ERRORS_ARE_FATAL);
  }

  // `move` must take the previous rank's `out` to `in`, or the greatest rank's, between the stream's earlier
  // and later work.
  template <class Move>
  static void expect_in_order(cudaStream_t on, int sender, const Move& move) {
    for (const Memory memory : stream_memory) {
      for (const std::size_t bytes : one_size_per_route()) {
        const Array source(Memory::device, Bytes(bytes, static_cast<std::uint8_t>(1 + rank)));
        const Array stale(Memory::device, Bytes(bytes, 99));
        const Array out(memory, Bytes(bytes)), in(memory, Bytes(bytes)), seen(Memory::device, Bytes(bytes));
        const auto copy = [&](const Array& to, const Array& from) {
          must(cudaMemcpyAsync(to.data(), from.data(), bytes, cudaMemcpyDefault, on));
        };
        hold_stream(on);
        copy(out, source);
        copy(in, stale);
        move(out, in);
        copy(out, stale);
        copy(seen, in);
        must(cudaStreamSynchronize(on));
        EXPECT_TRUE(same(seen.read(), Bytes(bytes, static_cast<std::uint8_t>(1 + sender))))
            << memory << ' ' << bytes;
      }
    }
  }

  static void expect_allreduce_in_order(cudaStream_t on, MPI_Comm with) {
    expect_in_order(on, ranks - 1, [&](const Array& out, const Array& in) {
      EXPECT_EQ(MPIX_Allreduce_enqueue(out.data(), in.data(), in.size(), MPI_UINT8_T, MPI_MAX, with),
                MPI_SUCCESS);
    });
  }

  static int send_nowhere(MPI_Comm on) {
    return class_of(MPIX_Send_enqueue(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, on));
  }

  // Makes a stream of `info` with that value, and frees it.
  int class_for_value(const std::string& value) const {
    MPI_Info_set(info, "value", value.c_str());
    MPIX_Stream made = MPIX_STREAM_NULL;
    const int code = MPIX_Stream_create(info, &made);
    return class_of(code == MPI_SUCCESS ? MPIX_Stream_free(&made) : code);
  }

  std::string value_of(const char* key) const {
    std::array<char, 64> text{};
    int found = 0;
    MPI_Info_get(info, key, text.size() - 1, text.data(), &found);
    return text.data();
  }

  cudaStream_t side = nullptr;
  MPI_Info info = MPI_INFO_NULL;
  MPIX_Stream stream = MPIX_STREAM_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
};

TEST_F(MpixStreams, SendAndRecvKeepTheStreamsOrder) {
  if (ranks == 1) GTEST_SKIP() << "a blocking send needs another rank";
  expect_in_order(side, previous, [&](const Array& out, const Array& in) {
    MPI_Status status{};
    const auto send = [&] {
      EXPECT_EQ(MPIX_Send_enqueue(out.data(), out.size(), MPI_BYTE, next, 7, comm), MPI_SUCCESS);
    };
    if (rank == 0) send();
    EXPECT_EQ(MPIX_Recv_enqueue(in.data(), in.size(), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status),
              MPI_SUCCESS);
    if (rank != 0) send();
    EXPECT_EQ(std::tuple(status.MPI_SOURCE, status.MPI_TAG, count_of(status)),
              std::tuple(previous, 7, in.size()));
  });
}

TEST_F(MpixStreams, RequestsKeepTheStreamsOrder) {
  for (const bool together : {false, true}) {
    expect_in_order(side, previous, [&](const Array& out, const Array& in) {
      std::array<MPI_Request, 3> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      std::array<MPI_Status, 3> statuses{};
      MPIX_Irecv_enqueue(in.data(), in.size(), MPI_BYTE, previous, 0, comm, &requests[0]);
      MPIX_Isend_enqueue(out.data(), out.size(), MPI_BYTE, next, 0, comm, &requests[1]);
      int code = together ? MPIX_Waitall_enqueue(3, requests.data(), statuses.data()) : MPI_SUCCESS;
      for (std::size_t i = 0; !together && i < 3; ++i) code |= MPIX_Wait_enqueue(&requests[i], &statuses[i]);
      EXPECT_EQ(code, MPI_SUCCESS);
      EXPECT_EQ(count_of(statuses[0]), in.size());
      EXPECT_EQ(std::ranges::count(requests, MPI_REQUEST_NULL), 3);
    });
  }
}

TEST_F(MpixStreams, AllreduceKeepsTheStreamsOrder) { expect_allreduce_in_order(side, comm); }

TEST_F(MpixStreams, AllreduceInPlaceKeepsTheStreamsOrder) {
  expect_in_order(side, ranks - 1, [&](const Array& out, const Array& in) {
    must(cudaMemcpyAsync(in.data(), out.data(), as_size(in.size()), cudaMemcpyDefault, side));
    EXPECT_EQ(MPIX_Allreduce_enqueue(MPI_IN_PLACE, in.data(), in.size(), MPI_UINT8_T, MPI_MAX, comm),
              MPI_SUCCESS);
  });
}

TEST_F(MpixStreams, AnOrdinaryReceiveMatchesAnEnqueuedSend) {
  const Array out(Memory::device, pattern(64 * KiB, seed_of(rank)));
  Bytes in(64 * KiB);
  MPI_Request request = MPI_REQUEST_NULL;
  MPIX_Isend_enqueue(out.data(), out.size(), MPI_BYTE, next, 0, comm, &request);
  MPI_Request receiving = MPI_REQUEST_NULL;
  MPI_Irecv(in.data(), out.size(), MPI_BYTE, previous, 0, comm, &receiving);
  EXPECT_EQ(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
  wait_on(receiving);
  must(cudaStreamSynchronize(side));
  EXPECT_TRUE(same(in, pattern(64 * KiB, seed_of(previous))));
}

TEST_F(MpixStreams, TheDefaultStreamsServeToo) {
  for (cudaStream_t implicit : {cudaStream_t{}, cudaStreamPerThread}) {
    MPIX_Stream other = MPIX_STREAM_NULL;
    MPI_Comm child = MPI_COMM_NULL;
    MPIX_Info_set_hex(info, "value", static_cast<void*>(&implicit), sizeof(cudaStream_t));
    EXPECT_EQ(MPIX_Stream_create(info, &other), MPI_SUCCESS);
    EXPECT_EQ(MPIX_Stream_comm_create(comm, other, &child), MPI_SUCCESS);
    expect_allreduce_in_order(implicit, child);
    MPI_Comm_free(&child);
    MPIX_Stream_free(&other);
  }
}

TEST_F(MpixStreams, TheThreadsOwnStreamsAreLeftAsTheyWere) {
  const ferry::FollowStream following(FERRY_NO_STREAM);
  const ferry::EnqueueOn enqueueing(cudaStreamPerThread);
  int sum = 1;
  MPIX_Allreduce_enqueue(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  EXPECT_EQ(sum, ranks);
  EXPECT_EQ(ferry_enqueue_on(FERRY_NO_STREAM), cudaStreamPerThread);
  EXPECT_EQ(ferry_follow_stream(nullptr), FERRY_NO_STREAM);
}

TEST_F(MpixStreams, ADuplicateKeepsAGpuStreamThatIsFreed) {
  MPI_Comm copy = idup_of(comm);
  MPI_Comm_free(&comm);
  MPI_Comm_dup(copy, &comm);
  MPI_Comm_free(&copy);
  MPIX_Stream again = stream;
  EXPECT_EQ(MPIX_Stream_free(&stream), MPI_SUCCESS);
  EXPECT_EQ(stream, MPIX_STREAM_NULL);
  EXPECT_EQ(class_of(MPIX_Stream_free(&again)), MPI_ERR_ARG);
  EXPECT_EQ(class_for_value("[8]"), MPI_SUCCESS);
  expect_allreduce_in_order(side, comm);
}

TEST_F(MpixStreams, OnlyACommunicatorWithAGpuStreamTakesTheCalls) {
  MPI_Comm part = MPI_COMM_NULL, mixed = MPI_COMM_NULL;
  MPI_Comm_split(comm, 0, rank, &part);
  EXPECT_EQ(MPIX_Stream_comm_create(comm, rank == 0 ? MPIX_STREAM_NULL : stream, &mixed), MPI_SUCCESS);
  EXPECT_EQ(send_nowhere(comm), MPI_SUCCESS);
  EXPECT_EQ(send_nowhere(world), MPI_ERR_OTHER);
  EXPECT_EQ(send_nowhere(part), MPI_ERR_OTHER);
  EXPECT_EQ(send_nowhere(mixed), rank == 0 ? MPI_ERR_OTHER : MPI_SUCCESS);
  EXPECT_EQ(send_nowhere(MPI_COMM_NULL), MPI_ERR_COMM);
  MPI_Comm_free(&part);
  MPI_Comm_free(&mixed);
}

TEST_F(MpixStreams, AnotherKindOfStreamTakesOnlyOrdinaryCalls) {
  MPIX_Stream general = MPIX_STREAM_NULL;
  const int code = MPIX_Stream_create(MPI_INFO_NULL, &general);
  if (code != MPI_SUCCESS && mpich_call<>("MPIX_Stream_create") != nullptr)
    GTEST_SKIP() << "MPICH needs MPIR_CVAR_CH4_RESERVE_VCIS for a stream of its own";
  MPI_Comm with = MPI_COMM_NULL;
  EXPECT_EQ(MPIX_Stream_comm_create(world, general, &with), MPI_SUCCESS);
  EXPECT_EQ(send_nowhere(with), MPI_ERR_OTHER);
  const Array array(Memory::device, repeated(1));
  allreduce_sum(array, with);
  EXPECT_TRUE(same(array.read(), repeated(ranks)));
  if (mpich_call<>("MPIX_Stream_create") == nullptr) {
    EXPECT_EQ(class_of(MPIX_Stream_free(&general)), MPI_ERR_OTHER);
  }
  MPI_Comm_free(&with);
  EXPECT_EQ(MPIX_Stream_free(&general), MPI_SUCCESS);
}

TEST_F(MpixStreams, AWaitRefusesARequestOfNoStream) {
  const Array in(Memory::device, Bytes(4));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(in.data(), 1, MPI_INT, rank, 0, world, &request);
  MPI_Send(&rank, 1, MPI_INT, rank, 0, world);
  EXPECT_EQ(class_of(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE)), MPI_ERR_REQUEST);
  EXPECT_EQ(wait_on(request), MPI_SUCCESS);
}

TEST_F(MpixStreams, BytesAreWrittenInTheFormThatEveryMpichReads) {
  const Bytes bytes{0x12, 0xab, 0, 0, 0, 0x0f};
  EXPECT_EQ(MPIX_Info_set_hex(info, "key", bytes.data(), 6), MPI_SUCCESS);
  EXPECT_EQ(value_of("key"), "12AB0000000F");
  EXPECT_EQ(class_of(MPIX_Info_set_hex(info, "key", bytes.data(), -1)), MPI_ERR_ARG);
  EXPECT_EQ(class_of(MPIX_Info_set_hex(info, "key", nullptr, 1)), MPI_ERR_ARG);
}

TEST_F(MpixStreams, EachOfMpichsFormsIsRead) {
  std::string lower = value_of("value");
  for (char& digit : lower) digit = static_cast<char>(std::tolower(digit));
  // An address ends in two zero bytes, and cudaStreamPerThread is 2.
  for (const std::string& value :
       {lower, lower.substr(0, 12) + "[2]", std::string("02[7]"), std::string("[3]00[4]")})
    EXPECT_EQ(class_for_value(value), MPI_SUCCESS) << value;
  for (const char* value : {"[7]", "[9]", "[8]00", "[8", "[]", "[8]0", "[-8]", "0x[7]", "+2[7]",
                            "[99999999999999999999]", "FFFFFFFFFFFFFFFF"})
    EXPECT_EQ(class_for_value(value), MPI_ERR_OTHER) << value;
}

TEST_F(MpixStreams, BadArgumentsAreRefused) {
  MPIX_Stream made = MPIX_STREAM_NULL;
  MPI_Comm with = MPI_COMM_NULL;
  EXPECT_EQ(class_of(MPIX_Stream_create(info, nullptr)), MPI_ERR_ARG);
  EXPECT_EQ(class_of(MPIX_Stream_free(&made)), MPI_ERR_ARG);
  EXPECT_EQ(class_of(MPIX_Stream_comm_create(world, stream + 1000, &with)), MPI_ERR_ARG);
  MPI_Info_delete(info, "value");
  EXPECT_EQ(class_of(MPIX_Stream_create(info, &made)), MPI_ERR_OTHER);
  MPI_Info_set(info, "type", ferry::vendor().is_hip ? "cudaStream_t" : "hipStream_t");
  EXPECT_EQ(class_for_value("[8]"), MPI_ERR_OTHER);
}

TEST_F(MpixStreams, MpichsOtherCallsTakeFerrysHandles) {
  const auto get = mpich_call<MPI_Comm, int, MPIX_Stream*>("MPIX_Comm_get_stream");
  if (get == nullptr) GTEST_SKIP() << "the host MPI has no streams of its own";
  for (const char* name : {"MPIX_Start_progress_thread", "MPIX_Stream_progress", "MPIX_Stop_progress_thread"})
    EXPECT_EQ(mpich_call<MPIX_Stream>(name)(stream), MPI_SUCCESS) << name;
  const auto stream_at = [&](MPI_Comm of, int index) {
    MPIX_Stream found = 0;
    EXPECT_EQ(get(of, index, &found), MPI_SUCCESS);
    return found;
  };
  EXPECT_EQ(stream_at(comm, 0), stream);
  EXPECT_EQ(stream_at(comm, 1), MPIX_STREAM_NULL);

  // With more than one rank, MPICH 5.0 may crash as it frees such a communicator, even without Ferry.
  std::array<MPIX_Stream, 2> both{MPIX_STREAM_NULL, stream};
  MPI_Comm multiplex = MPI_COMM_NULL;
  const auto create = mpich_call<MPI_Comm, int, MPIX_Stream*, MPI_Comm*>("MPIX_Stream_comm_create_multiplex");
  EXPECT_EQ(create(MPI_COMM_SELF, 2, both.data(), &multiplex), MPI_SUCCESS);
  EXPECT_EQ(stream_at(multiplex, 1), stream);
  MPI_Comm_free(&multiplex);
}

}  // namespace
}  // namespace test
