#include "harness/world.hpp"

namespace test {
namespace {

std::string text_of(int error) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(error, text.data(), &length);
  return text.data();
}

// MPI_COMM_WORLD's handler stays fatal, so an error that goes to it fails the test.
TEST(Errors, TruncationIsReportedAndWritesNothingPastTheBuffer) {
  if (over_aware_mpi) GTEST_SKIP() << "on the route native, truncation is the host MPI's";
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level == MPI_THREAD_MULTIPLE && !uses_tickets(previous, rank))
    GTEST_SKIP() << "MPICH 4.0 gives the truncation of a polled receive to MPI_COMM_WORLD's handler";
#endif
  const Lenient lenient;
  for (const std::size_t bytes : one_size_per_route()) {
    for (const std::size_t room : {std::size_t{0}, std::size_t{5}, bytes - 1}) {
      for (const Memory memory : {Memory::host, Memory::device}) {
        // Open MPI itself overruns a host buffer when the message comes without a ticket.
        const Array out(Memory::device, pattern(bytes, seed_of(rank)));
        const Array in(uses_tickets(previous, rank) ? memory : Memory::device, Bytes(bytes));
        MPI_Request send = MPI_REQUEST_NULL;
        MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 3, lenient.comm, &send);
        MPI_Status status;
        const int error =
            MPI_Recv(in.data(), static_cast<int>(room), MPI_BYTE, previous, 3, lenient.comm, &status);
        EXPECT_EQ(class_of(error), MPI_ERR_TRUNCATE) << bytes << " into " << room << " of " << memory;
        EXPECT_EQ(status.MPI_TAG, 3);
        EXPECT_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
        Bytes beyond = in.read();
        beyond.erase(beyond.begin(), beyond.begin() + static_cast<std::ptrdiff_t>(room));
        EXPECT_TRUE(same(beyond, Bytes(bytes - room)));
      }
    }
  }
}

int handler_calls = 0;
// It calls MPI, as handlers do.
void count_call(MPI_Comm* comm, int*, ...) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, 99, *comm, &found, MPI_STATUS_IGNORE);
  ++handler_calls;
}

TEST(Errors, WaitallNamesTheRequestThatFailedAndCallsItsHandlerOnce) {
  if (over_aware_mpi) GTEST_SKIP() << "on the route native, truncation is the host MPI's";
  const Lenient lenient;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_call, &handler);
  MPI_Comm_set_errhandler(lenient.comm, handler);
  MPI_Errhandler_free(&handler);
  const Array out(Memory::device, pattern(24, 0));
  const Array in(Memory::device, Bytes(24));
  std::array<MPI_Request, 2> requests{};
  std::array<MPI_Status, 2> statuses{};
  statuses[0].MPI_ERROR = MPI_ERR_OTHER;
  handler_calls = 0;
  MPI_Isend(out.data(), out.size(), MPI_BYTE, next, 0, lenient.comm, requests.data());
  MPI_Irecv(in.data(), 8, MPI_BYTE, previous, 0, lenient.comm, &requests[1]);
  EXPECT_EQ(class_of(MPI_Waitall(2, requests.data(), statuses.data())), MPI_ERR_IN_STATUS);
  EXPECT_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
  EXPECT_EQ(class_of(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
  EXPECT_EQ(handler_calls, 1);
}

TEST(Errors, BadArgumentsGetTheirClass) {
  const Lenient lenient;
  const Array array(Memory::device, Bytes(64));
  MPI_Request request = MPI_REQUEST_NULL;
  EXPECT_EQ(class_of(MPI_Send(array.data(), 8, MPI_BYTE, ranks, 0, lenient.comm)), MPI_ERR_RANK);
  EXPECT_EQ(class_of(MPI_Isend(array.data(), 8, MPI_BYTE, 0, -5, lenient.comm, &request)), MPI_ERR_TAG);
  EXPECT_EQ(class_of(MPI_Send(array.data(), -1, MPI_BYTE, 0, 0, lenient.comm)), MPI_ERR_COUNT);
  EXPECT_EQ(class_of(MPI_Irecv(array.data(), 8, MPI_DATATYPE_NULL, 0, 0, lenient.comm, &request)),
            MPI_ERR_TYPE);
  EXPECT_EQ(class_of(MPI_Recv(array.data(), 8, MPI_BYTE, ranks, 0, lenient.comm, MPI_STATUS_IGNORE)),
            MPI_ERR_RANK);
  EXPECT_EQ(class_of(MPI_Bcast(array.data(), 8, MPI_BYTE, ranks, lenient.comm)), MPI_ERR_ROOT);
  EXPECT_EQ(request, MPI_REQUEST_NULL);
}

TEST(Errors, AWindowThatOverrunsItsAllocationFailsOnAllRanks) {
  if (!ferry::settings().helper_thread) GTEST_SKIP() << "the ranks must cooperate";
  const Lenient lenient;
  const Array gpu(Memory::device, Bytes(64));
  MPI_Win window = MPI_WIN_NULL;
  const int error = MPI_Win_create(gpu.data(), rank == 0 ? 65 : 64, 1, MPI_INFO_NULL, lenient.comm, &window);
  EXPECT_EQ(class_of(error), rank == 0 ? MPI_ERR_BUFFER : MPI_ERR_OTHER);
  EXPECT_EQ(window, MPI_WIN_NULL);
#ifdef OPEN_MPI  // MPICH 4 cannot attach a text to a predefined class; there it is only printed
  EXPECT_NE(text_of(error).find("MPI_Win_create"), std::string::npos) << text_of(error);
#else
  EXPECT_FALSE(text_of(error).empty());
#endif
}

TEST(Errors, AWindowThatOneRankCannotAllocateFailsOnAll) {
  if (ranks == 1 || !ferry::settings().helper_thread) GTEST_SKIP() << "the ranks must cooperate";
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer aborts on such a size";
#endif
  const Lenient lenient;
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  if (rank > 0) MPI_Info_set(info, "ferry_memory_kind", device_kind().c_str());
  void* base = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  const int error =
      MPI_Win_allocate(rank == 0 ? MPI_Aint{1} << 60 : 64, 1, info, lenient.comm, &base, &window);
  EXPECT_EQ(class_of(error), rank == 0 ? MPI_ERR_NO_MEM : MPI_ERR_OTHER);
  MPI_Info_free(&info);
}

TEST(Errors, ABroadcastThatIsTooShortEndsAsOnTheBareMpi) {
  if (ranks != 2 || !same_node(0, 1) || !ferry::settings().helper_thread)
    GTEST_SKIP() << "it needs two ranks that share a node, and their helper threads";
  const Lenient lenient;
  Bytes on_host(256 * KiB);
  const Array array(Memory::device, on_host);
  const int count = array.size() - (rank == 0 ? 8 : 0);
  const int bare = PMPI_Bcast(on_host.data(), count, MPI_BYTE, 0, lenient.comm);
  EXPECT_EQ(class_of(MPI_Bcast(array.data(), count, MPI_BYTE, 0, lenient.comm)), class_of(bare));
}

TEST(Errors, AMessageThatLooksLikeANoticeIsNone) {
  const int* largest = nullptr;
  int found = 0;
  MPI_Comm_get_attr(world, MPI_TAG_UB, static_cast<void*>(&largest), &found);
  const Bytes sent = pattern(96, 1);
  const Array in(Memory::device, Bytes(one_size_per_route()[1]));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(sent.data(), 96, MPI_BYTE, next, *largest, world, &request);
  MPI_Probe(previous, *largest, world, MPI_STATUS_IGNORE);
  MPI_Recv(in.data(), in.size(), MPI_BYTE, previous, *largest, world, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(std::equal(sent.begin(), sent.end(), in.read().begin()));
}

// It gives the context ids back one by one, and a window takes several.
TEST(Errors, AWindowNearTheHostMpisLimitIsMadeOrRefused) {
  if (is_open_mpi) GTEST_SKIP() << "its limit is far off";
  const Lenient lenient;
  const Array gpu(Memory::device, Bytes(64));
  MPI_Comm self = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_SELF, &self);
  MPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
  std::vector<MPI_Comm> taken{self};
  for (MPI_Comm copy = MPI_COMM_NULL; MPI_Comm_dup(self, &copy) == MPI_SUCCESS;) taken.push_back(copy);
  std::vector<bool> made;
  for (; !taken.empty(); taken.pop_back()) {
    MPI_Win window = MPI_WIN_NULL;
    if (made.size() < 8)
      made.push_back(MPI_Win_create(gpu.data(), 64, 1, MPI_INFO_NULL, lenient.comm, &window) == MPI_SUCCESS);
    if (window != MPI_WIN_NULL) MPI_Win_free(&window);
    MPI_Comm_free(&taken.back());
  }
  EXPECT_FALSE(made.front());
  EXPECT_TRUE(made.back());
}

}  // namespace
}  // namespace test
