// Seeded random datatypes, against the host MPI's own Pack and Unpack.
#include "harness/random_type.hpp"
#include "harness/world.hpp"

namespace test {
namespace {

Bytes packed_by_mpi(const RandomType& t, const Bytes& spread) {
  Bytes packed(static_cast<std::size_t>(t.packed_bytes()));
  int position = 0;
  PMPI_Pack(spread.data() + t.lead(), t.count(), t.type(), packed.data(), t.packed_bytes(), &position, world);
  return packed;
}

Bytes unpacked_by_mpi(const RandomType& t, const Bytes& packed, Bytes spread) {
  int position = 0;
  PMPI_Unpack(packed.data(), t.packed_bytes(), &position, spread.data() + t.lead(), t.count(), t.type(),
              world);
  return spread;
}

// Mostly device memory, and each other kind in turn.
Memory memory_for(unsigned turn) {
  return turn % 2 == 0 ? Memory::device : all_memory.at(turn / 2 % all_memory.size());
}

TEST(RandomTypes, PackAndUnpack) {
  for (unsigned seed = seed_of(rank); seed < 400; seed += seed_of(ranks)) {
    const RandomType t(seed);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << t.recipe());
    const Bytes values = pattern(t.span(), seed);
    const Bytes blank = pattern(t.span(), seed + 1);
    const Bytes expected = packed_by_mpi(t, values);
    const Array spread(memory_for(seed), values, seed % 5 == 0 ? 1 : 0);
    const Array packed(memory_for(seed / 3), Bytes(expected.size()), seed % 7 == 0 ? 2 : 0);
    int position = 0;
    MPI_Pack(spread.data() + t.lead(), t.count(), t.type(), packed.data(), packed.size(), &position, world);
    EXPECT_EQ(position, packed.size());
    EXPECT_TRUE(same(packed.read(), expected));
    spread.write(blank);
    position = 0;
    MPI_Unpack(packed.data(), packed.size(), &position, spread.data() + t.lead(), t.count(), t.type(), world);
    EXPECT_EQ(position, packed.size());
    EXPECT_TRUE(same(spread.read(), unpacked_by_mpi(t, expected, blank)));
  }
}

TEST(RandomTypes, SendAndReceive) {
  for (unsigned seed = 1000; seed < 1120; ++seed) {
    const RandomType t(seed);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << t.recipe());
    const Bytes blank = pattern(t.span(), seed);
    const Array out(memory_for(seed), pattern(t.span(), seed_of(rank)));
    const Array in(memory_for(seed / 5), blank);
    MPI_Status status;
    MPI_Sendrecv(out.data() + t.lead(), t.count(), t.type(), next, 0, in.data() + t.lead(), t.count(),
                 t.type(), previous, 0, world, &status);
    EXPECT_EQ(count_of(status, t.type()), t.count());
    EXPECT_TRUE(
        same(in.read(), unpacked_by_mpi(t, packed_by_mpi(t, pattern(t.span(), seed_of(previous))), blank)));
  }
}

// Sent as one random type and received as another that holds more: a prefix arrives.
// Their signatures differ too, and MPICH reports a message that ends inside an element.
TEST(RandomTypes, TwoEndsWithDifferentLayouts) {
  const Lenient lenient;
  for (unsigned seed = 2000; seed < 2160; seed += 2) {
    const RandomType a(seed);
    const RandomType b(seed + 1);
    const RandomType& small = a.packed_bytes() <= b.packed_bytes() ? a : b;
    const RandomType& large = &small == &a ? b : a;
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << small.recipe() << "into "
                                    << large.recipe());
    const Bytes blank = pattern(large.span(), seed);
    const Array out(Memory::device, pattern(small.span(), seed_of(rank)));
    const Array in(seed % 6 == 0 ? Memory::pool : Memory::device, blank);
    const int code = MPI_Sendrecv(out.data() + small.lead(), small.count(), small.type(), next, 0,
                                  in.data() + large.lead(), large.count(), large.type(), previous, 0,
                                  lenient.comm, MPI_STATUS_IGNORE);
    const bool is_reported = class_of(code) == MPI_ERR_TRUNCATE || class_of(code) == MPI_ERR_TYPE;
    EXPECT_TRUE(code == MPI_SUCCESS || (!is_open_mpi && is_reported)) << class_of(code);
    Bytes packed = packed_by_mpi(large, blank);
    std::ranges::copy(packed_by_mpi(small, pattern(small.span(), seed_of(previous))), packed.begin());
    EXPECT_TRUE(same(in.read(), unpacked_by_mpi(large, packed, blank)));
  }
}

}  // namespace
}  // namespace test
