// Large reductions that the host computes, on ranks whose order differs from that of their nodes.
#include <cmath>
#include <numeric>

#include "mpi/common.hpp"

namespace test {
namespace {

// The map x -> scale * x + shift. Composing them is associative, and does not commute.
struct Affine {
  unsigned scale, shift;
};

// NOLINTNEXTLINE(readability-non-const-parameter)
void compose_affine(void* in, void* out, int* count, MPI_Datatype*) {
  const auto* first = static_cast<const Affine*>(in);
  auto* second = static_cast<Affine*>(out);
  for (int i = 0; i < *count; ++i)
    second[i] = {second[i].scale * first[i].scale, second[i].scale * first[i].shift + second[i].shift};
}

Bytes maps_of(int member, int count) {
  auto maps = values_of<Affine>(pattern(sizeof(Affine) * as_size(count), seed_of(member)));
  for (Affine& map : maps) map.scale |= 1U;  // so that no product wears down to zero
  return bytes_of(maps);
}

// The maps of members `first`, `first + step`, ... below `end`, composed in that order.
Bytes composed(int end, int count, int first = 0, int step = 1) {
  Bytes result = maps_of(first, count);
  for (int member = first + step; member < end; member += step) {
    Bytes later = maps_of(member, count);
    compose_affine(result.data(), later.data(), &count, nullptr);
    result = std::move(later);
  }
  return result;
}

Bytes maps_between(const Bytes& maps, int first, int count) {
  constexpr std::ptrdiff_t size = sizeof(Affine);
  return {maps.begin() + size * first, maps.begin() + size * (first + count)};
}

class Reductions : public testing::Test {
 protected:
  Reductions() {
    MPI_Op_create(compose_affine, 0, &op);
    // The odd ranks come first, so neighbours in `comm` are on different nodes.
    MPI_Comm_split(world, 0, rank % 2 == 0 ? ranks + rank : rank, &comm);
    MPI_Comm_rank(comm, &me);
  }
  ~Reductions() override {
    MPI_Comm_free(&comm);
    MPI_Op_free(&op);
  }

  // The receive buffer after `reduction` on this rank's maps. Successive calls vary the ranks' memory.
  Bytes reduced(int n, bool in_place, const std::function<int(const void*, void*)>& reduction) {
    const std::array choices{Memory::device, rank == 1 ? Memory::host : Memory::pool,
                             rank == 0 ? Memory::device : Memory::host};
    const Memory memory = choices.at(turn++ % choices.size());
    const Bytes mine = maps_of(me, n);
    const Array out(memory, mine);
    const Array in(memory, in_place ? mine : Bytes(mine.size()));
    EXPECT_EQ(reduction(in_place ? MPI_IN_PLACE : out.data(), in.data()), MPI_SUCCESS);
    EXPECT_TRUE(same(out.read(), mine));
    return in.read();
  }

  // Six turns: every mix of memory, in place and not, blocking and not.
  void for_each_form(const std::function<void(bool in_place)>& body) {
    for (int form = 0; form < 6; ++form) {
      SCOPED_TRACE(testing::Message() << "form " << form);
      blocking = form % 4 < 2;
      body(form % 2 == 1);
    }
  }

  template <class Blocking, class Nonblocking, class... Passed>
  int run(Blocking* now, Nonblocking* start, Passed... passed) const {
    if (blocking) return now(passed...);
    MPI_Request request = MPI_REQUEST_NULL;
    const int error = start(passed..., &request);
    return error != MPI_SUCCESS ? error : wait_on(request);
  }

  void check_allreduce(int n, bool in_place) {
    EXPECT_TRUE(same(reduced(n, in_place,
                             [&](const void* s, void* r) {
                               return run(MPI_Allreduce, MPI_Iallreduce, s, r, n, type, op, comm);
                             }),
                     composed(ranks, n)));
  }

  const Deadline guard = watchdog();
  const Type pair = vector_type(1, 2, 2, MPI_UNSIGNED);
  MPI_Datatype type = pair;
  const int count = 3 * large_int_count() + 2;
  MPI_Op op = MPI_OP_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
  int me = 0;
  std::size_t turn = 0;
  bool blocking = true;
};

// With a predefined operation the GPU takes part, and hands a chunk to the host where a rank's memory is
// there.
TEST_F(Reductions, SumsOfEveryChunkComeFromThatChunk) {
  const int words = 2 * count;
  std::vector<unsigned> sums(as_size(words));
  for (int member = 0; member < ranks; ++member)
    std::ranges::transform(sums, values_of<unsigned>(maps_of(member, count)), sums.begin(), std::plus{});
  for_each_form([&](bool in_place) {
    EXPECT_TRUE(same(reduced(count, in_place,
                             [&](const void* s, void* r) {
                               return run(MPI_Allreduce, MPI_Iallreduce, s, r, words, MPI_UNSIGNED, MPI_SUM,
                                          comm);
                             }),
                     bytes_of(sums)));
  });
}

TEST_F(Reductions, AllreduceKeepsRankOrder) {
  for_each_form([&](bool in_place) { check_allreduce(count, in_place); });
}

TEST_F(Reductions, LargerThanThePools) {
  for (const bool in_place : {false, true}) check_allreduce(150'001, in_place);
}

TEST_F(Reductions, ReduceKeepsRankOrderAtEveryRoot) {
  for (int root = 0; root < ranks; ++root) {
    for_each_form([&](bool in_place) {
      const Bytes result = reduced(count, in_place && me == root, [&](const void* s, void* r) {
        return run(MPI_Reduce, MPI_Ireduce, s, me == root ? r : nullptr, count, type, op, root, comm);
      });
      EXPECT_TRUE(me != root || same(result, composed(ranks, count))) << "root " << root;
    });
  }
}

TEST_F(Reductions, ScansKeepRankOrder) {
  for_each_form([&](bool in_place) {
    const Bytes result = reduced(count, in_place, [&](const void* s, void* r) {
      return run(MPI_Scan, MPI_Iscan, s, r, count, type, op, comm);
    });
    EXPECT_TRUE(same(result, composed(me + 1, count)));
  });
  for_each_form([&](bool in_place) {
    const Bytes result = reduced(count, in_place, [&](const void* s, void* r) {
      return run(MPI_Exscan, MPI_Iexscan, s, r, count, type, op, comm);
    });
    EXPECT_TRUE(me == 0 || same(result, composed(me, count)));
  });
}

TEST_F(Reductions, ReduceScatterTakesUnevenAndEmptyBlocks) {
  for (int shift = 0; shift < 3; ++shift) {
    std::vector<int> counts(as_size(ranks));
    for (int each = 0; each < ranks; ++each)
      counts[as_size(each)] = std::array{2 * count + each, 0, count / 2 + 1}.at(as_size((each + shift) % 3));
    const int total = std::accumulate(counts.begin(), counts.end(), 0);
    const int first = std::accumulate(counts.begin(), counts.begin() + me, 0);
    const int mine = counts[as_size(me)];
    const Bytes expected = maps_between(composed(ranks, total), first, mine);
    for_each_form([&](bool in_place) {
      const Bytes result = reduced(total, in_place, [&](const void* s, void* r) {
        return run(MPI_Reduce_scatter, MPI_Ireduce_scatter, s, r, counts.data(), type, op, comm);
      });
      EXPECT_TRUE(same(maps_between(result, 0, mine), expected)) << "shift " << shift;
    });
  }
}

TEST_F(Reductions, ReduceScatterBlockKeepsRankOrder) {
  const Bytes expected = maps_between(composed(ranks, count * ranks), count * me, count);
  for_each_form([&](bool in_place) {
    const Bytes result = reduced(count * ranks, in_place, [&](const void* s, void* r) {
      return run(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, s, r, count, type, op, comm);
    });
    EXPECT_TRUE(same(maps_between(result, 0, count), expected));
  });
}

TEST_F(Reductions, BetweenTwoGroupsKeepRankOrder) {
  if (ranks == 1) GTEST_SKIP() << "needs two ranks";
  const int side = me % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(comm, side, me, &half);
  MPI_Intercomm_create(half, 0, comm, 1 - side, 0, &inter);
  const Bytes theirs = composed(ranks, count, 1 - side, 2);
  for_each_form([&](bool) {
    EXPECT_TRUE(same(reduced(count, false,
                             [&](const void* s, void* r) {
                               return run(MPI_Allreduce, MPI_Iallreduce, s, r, count, type, op, inter);
                             }),
                     theirs));
  });
  for (int member = 0; member < ranks; ++member) {
    const int root = member == me ? MPI_ROOT : member % 2 == side ? MPI_PROC_NULL : member / 2;
    const Bytes result = reduced(
        count, false, [&](const void* s, void* r) { return MPI_Reduce(s, r, count, type, op, root, inter); });
    EXPECT_TRUE(member != me || same(result, theirs));
  }
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

// The first member has a number at which the format's step is 2, and each other adds 1.
TEST_F(Reductions, HalvesRoundOnce) {
  struct Format {
    MPI_Datatype type;
    int one, large;  // as bits
  };
  const int n = 4 * count;
  const auto halves = [&](int bits, int blocks = 1) {
    return bytes_of(std::vector(as_size(n * blocks), static_cast<std::uint16_t>(bits)));
  };
  for (const Format& format :
       {Format{FERRY_FLOAT16, 0x3C00, 0x6800}, Format{FERRY_BFLOAT16, 0x3F80, 0x4380}}) {
    const auto sum_of = [&](int members) {
      return halves(format.large + static_cast<int>(std::lrint((members - 1) / 2.0)));
    };
    for (const Memory memory : {Memory::device, rank == 0 ? Memory::device : Memory::host}) {
      const Array out(memory, halves(me == 0 ? format.large : format.one, ranks));
      const auto sum = [&](auto reduction, auto... root) {
        const Array in(memory, halves(0));
        reduction(out.data(), in.data(), n, format.type, MPI_SUM, root..., comm);
        return in.read();
      };
      EXPECT_TRUE(same(sum(MPI_Allreduce), sum_of(ranks)));
      EXPECT_TRUE(same(sum(MPI_Reduce_scatter_block), sum_of(ranks)));
      EXPECT_TRUE(same(sum(MPI_Scan), sum_of(me + 1)));
      EXPECT_TRUE(same(sum(MPI_Reduce, ranks - 1), me == ranks - 1 ? sum_of(ranks) : halves(0)));
    }
  }
}

}  // namespace
}  // namespace test
