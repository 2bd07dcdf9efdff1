// Datatypes that random ones do not reach.
#include <deque>

#include "harness/world.hpp"

namespace test {
namespace {

MPI_Aint address(const void* pointer) { return reinterpret_cast<MPI_Aint>(pointer); }

Type over_arrays(const std::deque<Array>& arrays, const void* base) {
  std::vector<int> lengths;
  std::vector<MPI_Aint> offsets;
  for (const Array& array : arrays) {
    lengths.push_back(array.size());
    offsets.push_back(address(array.data()) - address(base));
  }
  const std::vector<MPI_Datatype> types(arrays.size(), MPI_BYTE);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(static_cast<int>(arrays.size()), lengths.data(), offsets.data(), types.data(),
                         &type);
  return Type(type);
}

// Returns the routes that the message took.
std::string pass_arrays(const std::vector<Memory>& kinds, std::size_t bytes, const void* base) {
  std::deque<Array> out;
  std::deque<Array> in;
  for (const Memory kind : kinds)
    out.emplace_back(kind, pattern(bytes, seed_of(rank, static_cast<int>(out.size()))));
  for (auto kind = kinds.rbegin(); kind != kinds.rend(); ++kind) in.emplace_back(*kind, Bytes(bytes));
  const RoutesTaken routes("received");
  MPI_Sendrecv(base, 1, over_arrays(out, base), next, 0, const_cast<void*>(base), 1, over_arrays(in, base),
               previous, 0, world, MPI_STATUS_IGNORE);
  for (std::size_t i = 0; i < in.size(); ++i)
    EXPECT_TRUE(same(in[i].read(), pattern(bytes, seed_of(previous, static_cast<int>(i))))) << "array " << i;
  return routes.names();
}

TEST(Datatypes, OneMessageSpansAllocationsAndStaysOnTheGpu) {
  const int on_the_stack = 0;
  const bool direct = same_node(previous, rank) && uses_tickets(previous, rank) &&
                      ferry::settings().allow_ipc && ferry::settings().allow_self;
  for (const void* base : {static_cast<const void*>(MPI_BOTTOM), static_cast<const void*>(&on_the_stack)}) {
    // Allocations of this size often lie side by side, where their blocks merge.
    pass_arrays({Memory::device, Memory::device, Memory::device}, 512, base);
    const std::string route = pass_arrays({Memory::device, Memory::device}, 2 * MiB, base);
    if (direct) {
      EXPECT_EQ(route, ranks == 1 ? "self" : "ipc");
    }
  }
}

TEST(Datatypes, OneMessageMixesHostAndGpuBlocks) {
  for (const std::size_t bytes : one_size_per_route()) {
    pass_arrays({Memory::host, Memory::device, Memory::host}, bytes, MPI_BOTTOM);
    pass_arrays({all_memory.begin(), all_memory.end()}, bytes, MPI_BOTTOM);
  }
}

TEST(Datatypes, ATypeMayBeFreedRightAfterItsMessageStarts) {
  constexpr int tiles = 20;
  constexpr std::size_t tile_bytes = 32 * KiB;
  const Array out(Memory::device, pattern(tiles * tile_bytes, seed_of(rank)));
  const Array in(Memory::device, Bytes(tiles * tile_bytes));
  Bytes expected = pattern(tiles * tile_bytes, seed_of(previous));
  std::vector<MPI_Request> requests;
  for (int tile = 0; tile < tiles; ++tile) {
    const std::size_t start = static_cast<std::size_t>(tile) * tile_bytes;
    const int width = 1 + 3 * tile;
    MPI_Irecv(in.data() + start, 1, vector_type(64, width, 64, MPI_DOUBLE), previous, tile, world,
              &requests.emplace_back());
    MPI_Isend(out.data() + start, 1, vector_type(64, width, 64, MPI_DOUBLE), next, tile, world,
              &requests.emplace_back());
    for (std::size_t at = 0; at < tile_bytes; ++at) {
      if (std::cmp_greater_equal(at / 8 % 64, width)) expected[start + at] = 0;
    }
  }
  MPI_Waitall(2 * tiles, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(same(in.read(), expected));
}

TEST(Datatypes, PendingMessagesShareLaunches) {
  if (!ferry::settings().allow_self || !ferry::settings().helper_thread)
    GTEST_SKIP() << "needs the route self";
  constexpr int messages = 26;
  constexpr int rows = 2000;
  const Type column = vector_type(rows, 1, messages, MPI_INT64_T);
  const Array out(Memory::device, pattern(8UL * rows * messages, 1));
  const Array in(Memory::device, Bytes(8UL * rows * messages));
  std::vector<MPI_Request> requests;
  const Launches launches;
  {
    // Else the helper thread could move each message before the next has started.
    const Blockage blockage(nullptr);
    for (std::size_t i = 0; i < messages; ++i)
      MPI_Irecv(in.data() + 8 * i, 1, column, rank, 0, world, &requests.emplace_back());
    for (std::size_t i = 0; i < messages; ++i)
      MPI_Isend(out.data() + 8 * i, 1, column, rank, 0, world, &requests.emplace_back());
    for (int round = 0, done = 0; round < 2 * messages; ++round)
      MPI_Testall(2 * messages, requests.data(), &done, MPI_STATUSES_IGNORE);
  }
  MPI_Waitall(2 * messages, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(same(in.read(), out.read()));
  EXPECT_GT(launches.count(), 0);
  EXPECT_LE(launches.count(), messages / 2);
}

// The receive's type describes gigabytes; only what arrives is ever touched.
TEST(Datatypes, ABillionBlocksCostNothing) {
  const Type huge = vector_type(1000 * 1000 * 1000, 1, 5, MPI_BYTE);
  void* spread = nullptr;
  must(cudaMalloc(&spread, 5ULL * 1000 * 1000 * 1000));
  const std::size_t bytes = one_size_per_route()[1];
  const Array out(Memory::device, pattern(bytes, seed_of(rank)));
  MPI_Status status;
  MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, spread, 1, huge, previous, 0, world, &status);
  EXPECT_EQ(count_of(status), out.size());
  Bytes landed(bytes);
  must(cudaMemcpy2D(landed.data(), 1, spread, 5, 1, bytes, cudaMemcpyDefault));
  EXPECT_TRUE(same(landed, pattern(bytes, seed_of(previous))));

  // Two blocks more than 4 GiB apart, the far one first.
  auto* far = static_cast<std::uint8_t*>(spread) + 4500 * MiB;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_hvector(2, out.size() / 2, -static_cast<MPI_Aint>(4500 * MiB), MPI_BYTE, &type);
  const Type apart(type);
  MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, far, 1, apart, previous, 0, world, &status);
  must(cudaMemcpy(landed.data(), far, bytes / 2, cudaMemcpyDefault));
  must(cudaMemcpy(&landed[bytes / 2], spread, bytes / 2, cudaMemcpyDefault));
  EXPECT_TRUE(same(landed, pattern(bytes, seed_of(previous))));
  must(cudaFree(spread));
}

// A ticket would not survive in these, on MPICH.
TEST(Datatypes, HostReceivesOfLongDoublesAndOddStructs) {
  const std::array lengths{1, 1, 1};
  const std::array<MPI_Aint, 3> offsets{0, 8, 16};
  const std::array<MPI_Datatype, 3> fields{MPI_CHAR, MPI_DOUBLE, MPI_INT};
  MPI_Datatype odd = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(3, lengths.data(), offsets.data(), fields.data(), &odd);
  const Type odd_struct(odd);
  for (MPI_Datatype element :
       {static_cast<MPI_Datatype>(odd_struct), static_cast<MPI_Datatype>(MPI_LONG_DOUBLE)}) {
    const Type type = vector_type(2000, 1, 2, element);
    int size = 0;
    MPI_Type_size(type, &size);
    // Each long double has zeros for its padding, which MPI need not keep.
    const auto values = [&](int of_rank) {
      Bytes bytes = pattern(static_cast<std::size_t>(size), seed_of(of_rank));
      for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = at % 16 < 10 ? bytes[at] | 0x80U : 0;
      return bytes;
    };
    const Array out(Memory::device, values(rank));
    Bytes in(2000 * 48UL);
    MPI_Sendrecv(out.data(), size, MPI_PACKED, next, 0, in.data(), 1, type, previous, 0, world,
                 MPI_STATUS_IGNORE);
    Bytes packed(static_cast<std::size_t>(size));
    int position = 0;
    PMPI_Pack(in.data(), 1, type, packed.data(), size, &position, world);
    EXPECT_TRUE(same(packed, values(previous)));
  }
}

TEST(Datatypes, ExternalPackingTakesGpuBuffersOnEitherSide) {
  const std::array lengths{2, 3};
  const std::array<MPI_Aint, 2> offsets{16, 0};
  const std::array<MPI_Datatype, 2> fields{MPI_INT64_T, MPI_SHORT};
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(2, lengths.data(), offsets.data(), fields.data(), &made);
  const Type record(made);
#ifndef OPEN_MPI  // MPICH's own MPI_Pack_external crashes on a struct
  const Type type = vector_type(50, 11, 32, MPI_SHORT);
#else
  const Type type = vector_type(50, 1, 2, record);
#endif
  const Bytes values = pattern(6400, 1);
  Bytes external(4 + 2 * 50 * 22);
  Bytes restored(values.size());
  MPI_Aint end = 4;
  PMPI_Pack_external("external32", values.data(), 2, type, external.data(), std::ssize(external), &end);
  MPI_Aint position = 4;
  PMPI_Unpack_external("external32", external.data(), end, &position, restored.data(), 2, type);
  for (const auto& [typed_memory, packed_memory] : {std::pair{Memory::device, Memory::device},
                                                    {Memory::device, Memory::host},
                                                    {Memory::host, Memory::device}}) {
    const Array typed(typed_memory, values);
    const Array packed(packed_memory, Bytes(external.size()));
    position = 4;
    MPI_Pack_external("external32", typed.data(), 2, type, packed.data(), packed.size(), &position);
    EXPECT_EQ(position, end);
    EXPECT_TRUE(same(packed.read(), external));
    typed.write(Bytes(values.size()));
    position = 4;
    MPI_Unpack_external("external32", packed.data(), packed.size(), &position, typed.data(), 2, type);
    EXPECT_TRUE(same(typed.read(), restored));
  }
}

TEST(Datatypes, PackingIntoTooLittleRoomEndsAsOnTheBareMpi) {
  const Lenient lenient;
  const Array spread(Memory::device, Bytes(64));
  const Array packed(Memory::device, Bytes(64));
  int position = 0;
  int bare_position = position;
  Bytes on_host(128);
  EXPECT_EQ(class_of(MPI_Pack(spread.data(), 2, MPI_INT, packed.data(), 6, &position, lenient.comm)),
            class_of(PMPI_Pack(on_host.data(), 2, MPI_INT, &on_host[64], 6, &bare_position, lenient.comm)));
  EXPECT_EQ(position, bare_position);
  position = 60;  // from here MPICH 4.0 itself writes past the end
  MPI_Pack(spread.data(), 2, MPI_INT, packed.data(), 64, &position, lenient.comm);
  EXPECT_LE(position, 64);
}

#if MPI_VERSION >= 4
TEST(Datatypes, LargeCountConstructors) {
  const std::array<MPI_Count, 2> sizes{40, 30};
  const std::array<MPI_Count, 2> parts{20, 10};
  const std::array<MPI_Count, 2> starts{3, 4};
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray_c(2, sizes.data(), parts.data(), starts.data(), MPI_ORDER_C, MPI_INT, &made);
  const Type inner(made);
  MPI_Type_create_hvector_c(2, 1, 4800, inner, &made);
  const Type type(made);
  const Array spread(Memory::device, pattern(9600, 1));
  Bytes packed(1600);
  Bytes expected(1600);
  MPI_Count position = 0;
  MPI_Pack_c(spread.data(), 1, type, packed.data(), 1600, &position, world);
  position = 0;
  PMPI_Pack_c(pattern(9600, 1).data(), 1, type, expected.data(), 1600, &position, world);
  EXPECT_TRUE(same(packed, expected));
}
#endif

}  // namespace
}  // namespace test
