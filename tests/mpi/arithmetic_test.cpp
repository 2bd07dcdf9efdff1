// Each operation on each type, against the plain MPI's MPI_Reduce_local applied in rank order.
#include <bit>
#include <cmath>
#include <random>

#include "harness/world.hpp"

namespace test {
namespace {

using Ops = std::vector<MPI_Op>;
using Fill = void (*)(std::uint8_t* element, std::size_t extent, int a, int b);

template <class... Fields>
void store(std::uint8_t* element, Fields... fields) {
  std::size_t at = 0;
  ((at = (at + sizeof fields - 1) / sizeof fields * sizeof fields,
    std::memcpy(element + at, &fields, sizeof fields), at += sizeof fields),
   ...);
}

// Small numbers, whose sums and products are exact: the plain MPIs differ on overflow.
void fill_signed(std::uint8_t* element, std::size_t extent, int a, int) {
  const std::int64_t value = a - 1;
  std::memcpy(element, &value, extent);
}
void fill_unsigned(std::uint8_t* element, std::size_t, int a, int) {
  *element = static_cast<std::uint8_t>(a);
}
void fill_logical(std::uint8_t* element, std::size_t, int a, int) { *element = a > 1 ? 1 : 0; }
template <class Real>
void fill_real(std::uint8_t* element, std::size_t, int a, int) {
  store(element, static_cast<Real>(a - 1.5));
}
template <class First, class Second>
void fill_pair(std::uint8_t* element, std::size_t, int a, int b) {
  store(element, static_cast<First>(2 * a - 3), static_cast<Second>(b + 1));
}

std::size_t extent_of(MPI_Datatype type) {
  MPI_Aint low = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(type, &low, &extent);
  return static_cast<std::size_t>(extent);
}

int large_count(MPI_Datatype type) {
  return static_cast<int>(ferry::settings().collective_threshold / extent_of(type) * 6) + 37;
}

Bytes operand(MPI_Datatype type, Fill fill, int of_rank) {
  std::minstd_rand random(seed_of(of_rank) + 1);
  const std::size_t extent = extent_of(type);
  Bytes bytes(extent * static_cast<std::size_t>(large_count(type)));
  for (std::size_t at = 0; at < bytes.size(); at += extent) {
    const auto drawn = static_cast<int>(random() >> 8U);
    fill(&bytes[at], extent, drawn % 4, drawn / 4 % 4);
  }
  return bytes;
}

// Where kernels reduce a call on all ranks.
std::string kernel_route() {
  if (ranks == 1) return "self";
  if (!ferry::settings().helper_thread || ferry::settings().ranks_per_node == 1) return "staged";
  return same_node(0, ranks - 1) ? "ipc" : "levels";
}

void check_reductions(const std::vector<MPI_Datatype>& types, const Ops& ops, Fill fill,
                      bool by_kernel = true) {
  for (MPI_Datatype type : types) {
    if (type == MPI_DATATYPE_NULL) continue;
    const Array in(Memory::device, operand(type, fill, rank));
    const Array out(Memory::device, operand(type, fill, 0));
    for (std::size_t i = 0; i < ops.size(); ++i) {
      Bytes expected = operand(type, fill, ranks - 1);
      for (int each = ranks - 2; each >= 0; --each)
        PMPI_Reduce_local(operand(type, fill, each).data(), expected.data(), large_count(type), type, ops[i]);
      const RoutesTaken routes("collectives");
      MPI_Allreduce(in.data(), out.data(), large_count(type), type, ops[i], world);
      std::array<char, MPI_MAX_OBJECT_NAME> name{};
      int length = 0;
      MPI_Type_get_name(type, name.data(), &length);
      EXPECT_TRUE(same(out.read(), expected)) << name.data() << ", operation " << i;
      EXPECT_EQ(routes.names(), by_kernel || ranks == 1 ? kernel_route() : "staged")
          << name.data() << ", operation " << i;
    }
  }
}

const Ops real_ops{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
const Ops logical_ops{MPI_LAND, MPI_LOR, MPI_LXOR};
const Ops bit_ops{MPI_BAND, MPI_BOR, MPI_BXOR};

TEST(Arithmetic, Integers) {
  for (const Ops& ops : {real_ops, logical_ops, bit_ops}) {
    check_reductions({MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T, MPI_INT16_T,
                      MPI_INT32_T, MPI_INT64_T},
                     ops, fill_signed);
    check_reductions({MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
                      MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T},
                     ops, fill_unsigned);
  }
  for (const Ops& ops : {real_ops, bit_ops}) {
    check_reductions({MPI_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8}, ops, fill_signed);
    check_reductions({MPI_AINT, MPI_OFFSET, MPI_COUNT}, ops, fill_unsigned);
  }
  check_reductions({MPI_C_BOOL, MPI_CXX_BOOL, MPI_LOGICAL}, logical_ops, fill_logical);
  check_reductions({MPI_BYTE}, bit_ops, fill_signed);
}

TEST(Arithmetic, RealAndComplexNumbers) {
  MPI_Datatype fortran_90 = MPI_DATATYPE_NULL;
  // Intel MPI 2021 takes the maximum of this type for its minimum, and MPICH 3 refuses it.
  if (!is_intel_mpi && !is_mpich_3) MPI_Type_create_f90_real(12, MPI_UNDEFINED, &fortran_90);
  check_reductions({MPI_FLOAT, MPI_REAL, MPI_REAL4}, real_ops, fill_real<float>);
  check_reductions({MPI_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL8, fortran_90}, real_ops, fill_real<double>);
  check_reductions({MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX, MPI_COMPLEX8},
                   {MPI_SUM, MPI_PROD}, fill_pair<float, float>);
  check_reductions({MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX16},
                   {MPI_SUM, MPI_PROD}, fill_pair<double, double>);
}

TEST(Arithmetic, ValuesWithTheirPlace) {
  const Ops ops{MPI_MINLOC, MPI_MAXLOC};
  check_reductions({MPI_SHORT_INT}, ops, fill_pair<short, int>);
  check_reductions({MPI_2INT, MPI_2INTEGER}, ops, fill_pair<int, int>);
  check_reductions({MPI_LONG_INT}, ops, fill_pair<long, int>);
  check_reductions({MPI_FLOAT_INT}, ops, fill_pair<float, int>);
  check_reductions({MPI_DOUBLE_INT}, ops, fill_pair<double, int>);
  check_reductions({MPI_2REAL}, ops, fill_pair<float, float>);
  check_reductions({MPI_2DOUBLE_PRECISION}, ops, fill_pair<double, double>);
}

TEST(Arithmetic, LongDoublesAreAddedOnTheHost) {
  const int count = large_count(MPI_LONG_DOUBLE);
  const auto all_of = [&](long double value) {
    return std::vector<long double>(static_cast<std::size_t>(count), value);
  };
  const Array array(Memory::device, bytes_of(all_of(1 + 0x1p-60L)));
  MPI_Allreduce(MPI_IN_PLACE, array.data(), count, MPI_LONG_DOUBLE, MPI_SUM, world);
  EXPECT_TRUE(values_of<long double>(array.read()) == all_of(ranks * (1 + 0x1p-60L)));
}

TEST(Arithmetic, KernelsOrderUnsignedNumbersAndWrapAround) {
  const auto reduced = [](MPI_Op op) {
    const Array in(Memory::device, Bytes(100, 200));
    const Array out(Memory::device, Bytes(100, 100));
    MPI_Reduce_local(in.data(), out.data(), 100, MPI_UINT8_T, op);
    return out.read();
  };
  EXPECT_TRUE(same(reduced(MPI_MAX), Bytes(100, 200)));
  EXPECT_TRUE(same(reduced(MPI_SUM), Bytes(100, 44)));
}

TEST(Arithmetic, ReduceLocalTakesAnyMemoryAndAlignment) {
  const Bytes in = pattern(40000, 1);
  Bytes expected = pattern(40000, 2);
  PMPI_Reduce_local(in.data(), expected.data(), 10000, MPI_UNSIGNED, MPI_PROD);
  for (const Memory memory : all_memory) {
    for (const std::size_t offset : {0U, 4U, 1U}) {
      const Array a(memory, in, on_gpu(memory) ? offset : 0);
      const Array b(memory == Memory::pool ? Memory::host : Memory::device, pattern(40000, 2));
      const RoutesTaken routes("collectives");
      MPI_Reduce_local(a.data(), b.data(), 10000, MPI_UNSIGNED, MPI_PROD);
      EXPECT_TRUE(same(b.read(), expected));
      EXPECT_EQ(routes.names(), on_gpu(memory) && memory != Memory::pool && offset != 1 ? "self" : "staged");
    }
  }
}

TEST(Arithmetic, SumsAreTheSameBitsOnEveryRankAndInEveryRun) {
  std::minstd_rand random(seed_of(rank) + 1);
  std::vector<float> values(static_cast<std::size_t>(large_count(MPI_FLOAT)));
  for (float& value : values)
    value = std::ldexp(static_cast<float>(random() % 9999) - 5000, static_cast<int>(random() % 30));
  const auto sum = [&](std::size_t offset) {
    const Array array(Memory::device, bytes_of(values), offset);
    MPI_Allreduce(MPI_IN_PLACE, array.data(), large_count(MPI_FLOAT), MPI_FLOAT, MPI_SUM, world);
    return array.read();
  };
  Bytes on_rank_0 = sum(0);
  PMPI_Bcast(on_rank_0.data(), static_cast<int>(on_rank_0.size()), MPI_BYTE, 0, world);
  for (const unsigned offset : {0U, 4U, seed_of(rank)}) EXPECT_TRUE(same(sum(offset), on_rank_0));
}

TEST(Arithmetic, AnOperationThatDoesNotTakeTheTypeIsAnError) {
  const Lenient lenient;
  const Array array(Memory::device, Bytes(4 * static_cast<std::size_t>(large_count(MPI_FLOAT))));
  EXPECT_EQ(class_of(MPI_Allreduce(MPI_IN_PLACE, array.data(), large_count(MPI_FLOAT), MPI_FLOAT, MPI_BAND,
                                   lenient.comm)),
            MPI_ERR_OP);
}

struct HalfFormat {
  MPI_Datatype type;
  int fraction_bits, bias;

  // For a whole number that the format holds exactly.
  std::uint16_t bits_of(int number) const {
    const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(std::abs(number)));
    const auto magnitude = (wide - (static_cast<unsigned>(127 - bias) << 23U)) >> (23 - fraction_bits);
    return static_cast<std::uint16_t>(number < 0 ? magnitude | 0x8000U : magnitude);
  }
};

void check_halves(const HalfFormat& format, Memory memory, int count) {
  const auto all_of = [&](int number) {
    return bytes_of(std::vector(static_cast<std::size_t>(count), format.bits_of(number)));
  };
  const auto reduced = [&](int number, MPI_Op op, auto reduce) {
    const Array array(memory, all_of(number));
    reduce(MPI_IN_PLACE, array.data(), count, format.type, op, world);
    return array.read();
  };
  const auto later = [](auto... arguments) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(arguments..., &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  };
  // From here on the format has only even numbers, so a sum that rounds at each step stays put.
  const int large = 2 << format.fraction_bits;
  EXPECT_TRUE(same(reduced(rank == 0 ? large : 1, MPI_SUM, MPI_Allreduce),
                   all_of(large + std::array{0, 0, 2, 4}.at(seed_of(ranks - 1)))));
  EXPECT_TRUE(same(reduced(-2, MPI_PROD, MPI_Scan), all_of((rank % 2 == 0 ? -2 : 2) * (1 << rank))));
  EXPECT_TRUE(same(reduced(2 * rank - 3, MPI_MIN, later), all_of(-3)));
  EXPECT_TRUE(same(reduced(2 * rank - 3, MPI_MAX, MPI_Allreduce), all_of(2 * ranks - 5)));
  const Array in(memory, all_of(3));
  const Array out(memory, all_of(-5));
  MPI_Reduce_local(in.data(), out.data(), count, format.type, MPI_SUM);
  EXPECT_TRUE(same(out.read(), all_of(-2)));
}

TEST(Arithmetic, HalvesAccumulateInFloat) {
  for (const HalfFormat& format : {HalfFormat{FERRY_FLOAT16, 10, 15}, HalfFormat{FERRY_BFLOAT16, 7, 127}}) {
    for (const Memory memory : {Memory::host, Memory::device, rank == 0 ? Memory::pinned : Memory::managed}) {
      for (const int count : {5, large_count(format.type)}) check_halves(format, memory, count);
    }
  }
}

TEST(Arithmetic, HalvesRoundAlikeOnHostAndGpu) {
  for (MPI_Datatype type : {FERRY_FLOAT16, FERRY_BFLOAT16}) {
    for (MPI_Op op : {MPI_SUM, MPI_PROD}) {
      const auto result = [&](Memory memory) {
        const Array in(memory, pattern(256 * KiB, 1));
        const Array out(memory, pattern(256 * KiB, 2));
        MPI_Reduce_local(in.data(), out.data(), in.size() / 2, type, op);
        return out.read();
      };
      EXPECT_TRUE(same(result(Memory::device), result(Memory::host)));
    }
  }
}

}  // namespace
}  // namespace test
