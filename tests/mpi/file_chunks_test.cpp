// MPI-IO on buffers of several chunks, against the same calls on host memory.
#include <filesystem>

#include "mpi/common.hpp"
#include "mpi/file_forms.hpp"

namespace test {
namespace {

// Two chunks and a part of a third, with the smallest pinned pool.
constexpr int file_ints = 300'300;

// One rank's part in a read or write.
struct FileAccess {
  int count = file_ints;
  MPI_Datatype type = MPI_INT;
  MPI_Offset displacement = 8;
  MPI_Datatype etype = MPI_INT;
  MPI_Datatype filetype = MPI_INT;
  const char* representation = "native";
  std::size_t file_bytes = 2 * MiB;  // before the call
  bool atomic = false;
  MPI_Comm comm = MPI_COMM_SELF;
};

struct FileOutcome {
  Bytes file, buffer;
  int status_bytes = 0;
  MPI_Offset pointer = 0, shared_pointer = 0;
};

std::size_t buffer_bytes(const FileAccess& access) {
  MPI_Aint low = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(access.type, &low, &extent);
  return static_cast<std::size_t>(extent * access.count);
}

Bytes contents_of_file(const std::string& path) {
  Bytes bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

// Collective. Both file pointers start at `explicit_offset`, so all forms reach the same place.
MPI_File open_for(const FileAccess& access, const std::string& path) {
  if (access.comm == MPI_COMM_SELF || rank == 0) {
    const Bytes bytes = pattern(access.file_bytes, 99);
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
  MPI_Barrier(access.comm);
  MPI_File file = MPI_FILE_NULL;
  MPI_File_open(access.comm, path.c_str(), MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  EXPECT_EQ(MPI_File_set_view(file, access.displacement, access.etype, access.filetype, access.representation,
                              MPI_INFO_NULL),
            MPI_SUCCESS);
  if (access.atomic) MPI_File_set_atomicity(file, 1);
  MPI_File_seek(file, explicit_offset, MPI_SEEK_SET);
  MPI_File_seek_shared(file, explicit_offset, MPI_SEEK_SET);
  return file;
}

FileOutcome outcome_of(const FileForm& form, const FileAccess& access, Memory memory) {
  const std::string path = scratch_path(access.comm);
  MPI_File file = open_for(access, path);
  const Array array(memory, pattern(buffer_bytes(access), seed_of(rank)));
  MPI_Status status{};
  form.call(file, array.data(), access.count, access.type, &status);
  FileOutcome result{.file = {}, .buffer = array.read(), .status_bytes = count_of(status)};
  MPI_Barrier(access.comm);
  MPI_File_get_position(file, &result.pointer);
  MPI_File_get_position_shared(file, &result.shared_pointer);
  MPI_File_close(&file);
  MPI_Barrier(access.comm);
  result.file = contents_of_file(path);
  MPI_Barrier(access.comm);
  if (access.comm == MPI_COMM_SELF || rank == 0) std::filesystem::remove(path);
  return result;
}

void expect_same_outcome(const FileOutcome& actual, const FileOutcome& expected) {
  EXPECT_TRUE(same(actual.file, expected.file));
  EXPECT_TRUE(same(actual.buffer, expected.buffer));
  EXPECT_EQ(actual.status_bytes, expected.status_bytes);
  EXPECT_EQ(actual.pointer, expected.pointer);
  EXPECT_EQ(actual.shared_pointer, expected.shared_pointer);
}

using FormFilter = std::function<bool(const FileForm&)>;

void compare_file_forms(const FileAccess& access, Memory memory = Memory::device,
                        const FormFilter& wanted = {}) {
  for (const auto* forms : {&file_writes, &file_reads}) {
    for (const FileForm& form : *forms) {
      if (wanted && !wanted(form)) continue;
      SCOPED_TRACE(form.name);
      const FileOutcome expected = outcome_of(form, access, Memory::host);
      expect_same_outcome(outcome_of(form, access, memory), expected);
    }
  }
}

Type struct_of(const std::vector<int>& lengths, const std::vector<MPI_Aint>& offsets,
               const std::vector<MPI_Datatype>& types) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(static_cast<int>(types.size()), lengths.data(), offsets.data(), types.data(), &type);
  return Type(type);
}

TEST(FileChunks, ContiguousData) { compare_file_forms({}); }

TEST(FileChunks, AWriteExtendsTheFile) {
  compare_file_forms({.file_bytes = 20}, Memory::pool,
                     [](const FileForm& form) { return form.name.find("write") != std::string::npos; });
}

TEST(FileChunks, AViewWithGapsAndAnEtypeOfTwelveBytes) {
  const Type triple = vector_type(1, 3, 3, MPI_INT);
  const Type filetype = vector_type(3, 700, 811, triple);
  compare_file_forms({.etype = triple, .filetype = filetype});
  compare_file_forms({.count = file_ints / 3, .type = triple, .etype = triple, .filetype = filetype},
                     Memory::vmm);
}

TEST(FileChunks, OneHugeVector) {
  const Type vector = vector_type(300, 1001, 1013, MPI_INT);
  compare_file_forms({.count = 1, .type = vector});
}

TEST(FileChunks, OneHugeSubarray) {
  const std::array sizes{9, 25, 1100};
  const std::array parts{7, 22, 1001};
  const std::array starts{1, 2, 50};
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray(3, sizes.data(), parts.data(), starts.data(), MPI_ORDER_C, MPI_DOUBLE, &made);
  const Type subarray(made);
  compare_file_forms({.count = 1, .type = subarray, .etype = MPI_DOUBLE, .filetype = MPI_DOUBLE},
                     Memory::managed);
}

TEST(FileChunks, AStructOfMixedTypes) {
  const Type record = struct_of({501, 300, 77}, {0, 512, 3000}, {MPI_CHAR, MPI_DOUBLE, MPI_SHORT});
  compare_file_forms({.count = 401, .type = record, .etype = MPI_BYTE, .filetype = MPI_BYTE});
}

TEST(FileChunks, External32) {
  // MPICH 4.0's own ordered read does not convert, so it is no reference.
  const auto blocking = [](const FileForm& form) {
    return !form.name.starts_with('i') && form.name != "read_ordered";
  };
  const Type spread = vector_type(3, 1001, 1013, MPI_INT);
  compare_file_forms({.representation = "external32"}, Memory::device, blocking);
  compare_file_forms({.count = 100, .type = spread, .representation = "external32"}, Memory::device,
                     blocking);
}

TEST(FileChunks, AtomicMode) { compare_file_forms({.atomic = true}); }

TEST(FileChunks, AShortReadEndsInAnyChunk) {
  const Type spread = vector_type(3, 1001, 1013, MPI_INT);
  constexpr std::size_t start = 8 + 4 * explicit_offset;
  for (const std::size_t left : {std::size_t{0}, 512 * KiB, 700 * KiB + 4}) {
    for (FileAccess access : {FileAccess{}, FileAccess{.count = 100, .type = spread}}) {
      access.file_bytes = start + left;
      for (const FileForm& form : file_reads) {
#ifdef OPEN_MPI
        // Not all of these complete at the end of a file.
        if (form.name.starts_with('i') || form.collective()) continue;
#endif
        // MPI says that these move the pointer by what was asked for, as they start.
        if (is_intel_mpi && form.name.starts_with('i')) continue;
        SCOPED_TRACE(testing::Message()
                     << form.name << " of " << access.count << " with " << left << " B left");
        const FileOutcome expected = outcome_of(form, access, Memory::host);
        // In some forms the host MPI does not notice the end of the file.
        if (as_size(expected.status_bytes) != left) continue;
        expect_same_outcome(outcome_of(form, access, Memory::device), expected);
      }
    }
  }
}

TEST(FileChunks, NonblockingCallsMoveThePointerAtOnce) {
  MPI_File file = open_scratch(MPI_COMM_SELF, scratch_path(MPI_COMM_SELF));
  const Bytes whole = pattern(8UL * file_ints, 1);
  constexpr int half = 4 * file_ints;
  const auto in_two_calls = [&](auto start, const Array& array) {
    std::array<MPI_Request, 2> requests{};
    MPI_File_seek(file, 0, MPI_SEEK_SET);
    for (std::size_t i = 0; i < 2; ++i) {
      start(file, array.data() + i * half, half, MPI_BYTE, &requests.at(i));
      MPI_Offset pointer = 0;
      MPI_File_get_position(file, &pointer);
      EXPECT_EQ(pointer, (i + 1) * half);
    }
    MPI_File_seek(file, 5, MPI_SEEK_SET);
    EXPECT_EQ(wait_on(requests[1]), MPI_SUCCESS);
    EXPECT_EQ(wait_on(requests[0]), MPI_SUCCESS);
    MPI_Offset pointer = 0;
    MPI_File_get_position(file, &pointer);
    EXPECT_EQ(pointer, 5);
    EXPECT_TRUE(same(array.read(), whole));
  };
  in_two_calls(MPI_File_iwrite, Array(Memory::device, whole));
  in_two_calls(MPI_File_iread, Array(Memory::device, Bytes(whole.size())));
  MPI_File_close(&file);
}

TEST(FileChunks, ASequentialFile) {
  const std::string path = scratch_path(MPI_COMM_SELF);
  const Array array(Memory::device, pattern(4UL * file_ints, 1));
  MPI_File file = MPI_FILE_NULL;
  MPI_File_open(MPI_COMM_SELF, path.c_str(), MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL,
                MPI_INFO_NULL, &file);
  EXPECT_EQ(MPI_File_write_shared(file, array.data(), 100, MPI_BYTE, MPI_STATUS_IGNORE), MPI_SUCCESS);
  EXPECT_EQ(MPI_File_write_ordered(file, array.data() + 100, array.size() - 100, MPI_BYTE, MPI_STATUS_IGNORE),
            MPI_SUCCESS);
  MPI_File_close(&file);
  EXPECT_TRUE(same(contents_of_file(path), array.read()));
  std::filesystem::remove(path);
}

// Ordered forms share one view. In the others, the ranks' blocks alternate in the file.
void compare_collective_forms(int count, Memory memory) {
  const Deadline guard = watchdog();
  constexpr int block = 25'001;
  FileAccess access{.count = count, .file_bytes = as_size(ranks) * 3 * MiB / 2, .comm = world};
  compare_file_forms(access, memory, &FileForm::ordered);
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(vector_type(1, block, block, MPI_INT), 0, 4L * block * ranks, &made);
  const Type filetype(made);
  access.displacement = 4L * block * rank;
  access.filetype = filetype;
  compare_file_forms(access, memory,
                     [](const FileForm& form) { return form.collective() && !form.ordered(); });
}

TEST(SharedFileChunks, RanksHaveDifferentNumbersOfChunks) {
  compare_collective_forms(std::array{150'000, file_ints, 10}.at(as_size(rank % 3)), Memory::device);
}

TEST(SharedFileChunks, ARankHasNothing) {
  compare_collective_forms(rank == 0 ? 0 : file_ints, Memory::device);
}

TEST(SharedFileChunks, ARankHasHostMemory) {
  compare_collective_forms(file_ints - rank, rank == 0 ? Memory::host : Memory::device);
}

TEST(SharedFileChunks, OnlyTheSmallestBufferIsOnTheGpu) {
  compare_collective_forms(rank == 0 ? 10 : file_ints, rank == 0 ? Memory::device : Memory::host);
}

}  // namespace
}  // namespace test
