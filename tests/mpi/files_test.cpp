// Every form of MPI-IO, against the plain MPI on host arrays.
#include "harness/world.hpp"
#include "mpi/file_forms.hpp"

namespace test {
namespace {

// A file of a rank's own, seen through a view with gaps.
class File {
 public:
  explicit File(const char* representation = "native") {
    const std::string path = testing::TempDir() + "ferry-test-" + std::to_string(getpid());
    MPI_File_open(MPI_COMM_SELF, path.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &handle);
    MPI_File_set_errhandler(handle, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(handle, 8, MPI_INT, vector_type(2, 50, 60, MPI_INT), representation, MPI_INFO_NULL);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { MPI_File_close(&handle); }

  Bytes contents() const {
    MPI_Offset size = 0;
    MPI_File_set_view(handle, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_get_size(handle, &size);
    Bytes bytes(static_cast<std::size_t>(size));
    PMPI_File_read_at(handle, 0, bytes.data(), static_cast<int>(size), MPI_BYTE, MPI_STATUS_IGNORE);
    return bytes;
  }
  MPI_File handle = MPI_FILE_NULL;
};

constexpr int elements = 300;

Bytes written(const FileForm& write, Memory memory, MPI_Datatype type,
              const char* representation = "native") {
  const File file(representation);
  const Array array(memory, pattern(16 * KiB, 1));
  write.call(file.handle, array.data(), elements, type, MPI_STATUS_IGNORE);
  return file.contents();
}

Bytes after_reading(const FileForm& read, Memory memory, MPI_Datatype type, int ints_in_file) {
  const File file;
  PMPI_File_write_at(file.handle, 0, pattern(16 * KiB, 1).data(), ints_in_file, MPI_INT, MPI_STATUS_IGNORE);
  const Array array(memory, pattern(16 * KiB, 2));
  read.call(file.handle, array.data(), elements, type, MPI_STATUS_IGNORE);
  return array.read();
}

TEST(Files, EveryFormOfWriteAndRead) {
  const Type spread = vector_type(2, 1, 3, MPI_INT);
  for (MPI_Datatype type : {MPI_INT, static_cast<MPI_Datatype>(spread)}) {
    for (std::size_t form = 0; form < file_writes.size(); ++form) {
      const Memory memory = form % 2 == 0 ? Memory::device : Memory::pool;
      EXPECT_TRUE(
          same(written(file_writes[form], memory, type), written(file_writes[form], Memory::host, type)))
          << file_writes[form].name;
      EXPECT_TRUE(same(after_reading(file_reads[form], memory, type, 1000),
                       after_reading(file_reads[form], Memory::host, type, 1000)))
          << file_reads[form].name;
    }
  }
}

// The pending receive keeps the helper calling into the host MPI.
TEST(Files, NonblockingAccessIsSafeBesideTheHelper) {
  const File file;
  Bytes bytes = pattern(400, 1);
  MPI_Request idle = MPI_REQUEST_NULL;
  MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &idle);
  for (int round = 0; round < 8000; ++round) {
    MPI_Request request = MPI_REQUEST_NULL;
    PMPI_File_iwrite_at(file.handle, 0, bytes.data(), 100, MPI_INT, &request);
    PMPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF);
  MPI_Wait(&idle, MPI_STATUS_IGNORE);
  std::ranges::fill(bytes, 0);
  MPI_File_read_at(file.handle, 0, bytes.data(), 100, MPI_INT, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(bytes, pattern(400, 1)));
}

// Rank 0 gets its message only once rank 1's write, which needs rank 0's, is complete.
TEST(SharedFiles, ACollectiveWriteAdvancesWhileAnotherRequestIsAwaited) {
  int first_process = getpid();
  MPI_Bcast(&first_process, 1, MPI_INT, 0, world);
  const std::string path = testing::TempDir() + "ferry-shared-" + std::to_string(first_process);
  for (const Memory memory : {Memory::host, Memory::device}) {
    MPI_File file = MPI_FILE_NULL;
    MPI_File_open(world, path.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 4L * rank, MPI_INT, vector_type(elements, 1, ranks, MPI_INT), "native",
                      MPI_INFO_NULL);
    const Array out(memory, pattern(4UL * elements, seed_of(rank)));
    const Array in(memory, Bytes(4UL * elements));
    std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    if (rank == 0) MPI_Irecv(nullptr, 0, MPI_BYTE, 1, 0, world, requests.data());
    MPI_File_iwrite_all(file, out.data(), elements, MPI_INT, &requests[1]);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    if (rank == 1) MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, world);
    MPI_Barrier(world);
    MPI_File_read_at_all(file, 0, in.data(), elements, MPI_INT, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), out.read()));
    MPI_File_close(&file);
    MPI_Barrier(world);
  }
}

TEST(Files, AShortReadChangesOnlyTheBytesRead) {
  Bytes expected = pattern(16 * KiB, 2);
  std::copy_n(pattern(16 * KiB, 1).begin(), 40 * sizeof(int), expected.begin());
  const File file;
  MPI_File_set_view(file.handle, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
  MPI_File_write_at(file.handle, 0, expected.data(), 40, MPI_INT, MPI_STATUS_IGNORE);
  const Array array(Memory::device, pattern(16 * KiB, 2));
  MPI_Status status;
  MPI_File_read_at(file.handle, 0, array.data(), elements, MPI_INT, &status);
  EXPECT_EQ(count_of(status, MPI_INT), 40);
  EXPECT_TRUE(same(array.read(), expected));
}

TEST(Files, AnotherRepresentationIsConverted) {
  const Type spread = vector_type(2, 1, 3, MPI_INT);
  EXPECT_TRUE(same(written(file_writes[0], Memory::device, spread, "external32"),
                   written(file_writes[0], Memory::host, spread, "external32")));
}

TEST(Files, ABufferThatOverrunsItsAllocationIsAnErrorAndWritesNothing) {
  const File file;
  MPI_File_set_errhandler(file.handle, MPI_ERRORS_RETURN);
  const Array array(Memory::device, Bytes(64));
  EXPECT_EQ(class_of(MPI_File_write_all(file.handle, array.data(), 17, MPI_INT, MPI_STATUS_IGNORE)),
            MPI_ERR_BUFFER);
  EXPECT_TRUE(file.contents().empty());
}

}  // namespace
}  // namespace test
