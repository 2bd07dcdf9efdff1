// Each collective, against the plain MPI on host arrays.
#include <functional>
#include <numeric>

#include "harness/world.hpp"

namespace test {
namespace {

// A collective's arguments. Blocks are of uneven length, out of order, and have gaps between them.
struct Arguments {
  Arguments(MPI_Comm communicator, int elements, MPI_Datatype element)
      : comm(communicator), count(elements), type(element) {
    int inter = 0;
    MPI_Comm_test_inter(comm, &inter);
    MPI_Comm_rank(comm, &me);
    MPI_Aint low = 0;
    MPI_Type_get_extent(type, &low, &extent);
    const int last = ranks - 1;
    root = inter == 0 ? last : rank == 0 ? MPI_ROOT : rank % 2 == 0 ? MPI_PROC_NULL : 0;
    for (int block = 0; block < slots; ++block) {
      counts.push_back(length(block));
      pair_counts.push_back(length(block + me));
      even_counts.push_back(count);
      // On one rank, the plain MPIs are right only for a displacement of 0.
      displacements.push_back((ranks == 1 ? block : slots - 1 - block) * (count + 1));
      byte_displacements.push_back(displacements.back() * static_cast<int>(extent));
      addresses.push_back(byte_displacements.back());
      types.push_back(type);
    }
  }
  int length(int block) const { return block % 3 == 2 ? 0 : count - block % 2; }
  std::size_t bytes() const { return static_cast<std::size_t>(extent * slots * (count + 1)); }

  static constexpr int slots = 4;
  MPI_Comm comm;
  int count;
  MPI_Datatype type;
  MPI_Op op = MPI_SUM;
  int me = 0, root = 0;
  MPI_Aint extent = 0;
  std::vector<int> counts, pair_counts, even_counts, displacements, byte_displacements;
  std::vector<MPI_Aint> addresses;
  std::vector<MPI_Datatype> types;
};

enum class Form { plain, blocking, nonblocking };
using Collective = std::function<void(Form, void* s, void* r, const Arguments& a)>;

#define COLLECTIVE(Name, Iname, ...)                                            \
  {                                                                             \
#Name, [](Form form, [[maybe_unused]] void* s, void* r, const Arguments& a) { \
      MPI_Request request = MPI_REQUEST_NULL;            \
      if (form == Form::plain) PMPI_##Name(__VA_ARGS__, a.comm);   \
      if (form == Form::blocking) MPI_##Name(__VA_ARGS__, a.comm); \
      if (form == Form::nonblocking) MPI_##Iname(__VA_ARGS__, a.comm, &request); \
      MPI_Wait(&request, MPI_STATUS_IGNORE);             \
    } \
  }

using Collectives = std::map<std::string, Collective>;

const Collectives rooted{
    COLLECTIVE(Bcast, Ibcast, r, a.count, a.type, a.root),
    COLLECTIVE(Gather, Igather, s, a.count, a.type, r, a.count, a.type, a.root),
    COLLECTIVE(Gatherv, Igatherv, s, a.length(a.me), a.type, r, a.counts.data(), a.displacements.data(),
               a.type, a.root),
    COLLECTIVE(Scatter, Iscatter, r, a.count, a.type, s, a.count, a.type, a.root),
    COLLECTIVE(Scatterv, Iscatterv, r, a.counts.data(), a.displacements.data(), a.type, s, a.length(a.me),
               a.type, a.root),
};
const Collectives everyone{
    COLLECTIVE(Allgather, Iallgather, s, a.count, a.type, r, a.count, a.type),
    COLLECTIVE(Allgatherv, Iallgatherv, s, a.length(a.me), a.type, r, a.counts.data(), a.displacements.data(),
               a.type),
    COLLECTIVE(Alltoall, Ialltoall, s, a.count, a.type, r, a.count, a.type),
    COLLECTIVE(Alltoallv, Ialltoallv, s, a.pair_counts.data(), a.displacements.data(), a.type, r,
               a.pair_counts.data(), a.displacements.data(), a.type),
    COLLECTIVE(Alltoallw, Ialltoallw, s, a.pair_counts.data(), a.byte_displacements.data(), a.types.data(), r,
               a.pair_counts.data(), a.byte_displacements.data(), a.types.data()),
};
const Collectives neighbourly{
    COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, s, a.count, a.type, r, a.count, a.type),
    COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, s, a.count, a.type, r, a.even_counts.data(),
               a.displacements.data(), a.type),
    COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, s, a.count, a.type, r, a.count, a.type),
    COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, s, a.even_counts.data(), a.displacements.data(),
               a.type, r, a.even_counts.data(), a.displacements.data(), a.type),
    COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, s, a.even_counts.data(), a.addresses.data(),
               a.types.data(), r, a.even_counts.data(), a.addresses.data(), a.types.data()),
};
const Collectives reduce{COLLECTIVE(Reduce, Ireduce, s, r, a.count, a.type, a.op, a.root)};
const Collectives allreduce{COLLECTIVE(Allreduce, Iallreduce, s, r, a.count, a.type, a.op)};
const Collectives other_reductions{
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, s, r, a.counts.data(), a.type, a.op),
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, s, r, a.count, a.type, a.op),
    COLLECTIVE(Scan, Iscan, s, r, a.count, a.type, a.op),
    COLLECTIVE(Exscan, Iexscan, s, r, a.count, a.type, a.op),
};

// The bytes of the two buffers that MPI defines after the call.
Bytes outcome(const std::string& name, const Collective& collective, Form form, const Arguments& a,
              bool in_place, Memory send, Memory receive) {
  const Array s(send, pattern(a.bytes(), seed_of(rank, 1)));
  const Array r(receive, pattern(a.bytes(), seed_of(rank, 2)));
  collective(form, in_place ? MPI_IN_PLACE : s.data(), r.data(), a);
  Bytes result = r.read();
  if (name == "Exscan" && rank == 0) result.clear();
  if (name.starts_with("Reduce_scatter") && in_place)
    result.resize(static_cast<std::size_t>(a.extent * (name.ends_with("block") ? a.count : a.length(a.me))));
  const Bytes sent = s.read();
  result.insert(result.end(), sent.begin(), sent.end());
  return result;
}

void compare(const Collectives& collectives, const Arguments& a, bool in_place = false) {
  static std::size_t turn = 0;
  for (const auto& [name, collective] : collectives) {
    const Bytes expected = outcome(name, collective, Form::plain, a, in_place, Memory::host, Memory::host);
    const auto mixed = [&](std::size_t step) {
      return all_memory.at((turn + step * seed_of(rank + 1)) % all_memory.size());
    };
    const Form form = ++turn % 3 == 0 ? Form::nonblocking : Form::blocking;
    SCOPED_TRACE(testing::Message() << name << " of " << a.count << (in_place ? " in place" : ""));
    EXPECT_TRUE(same(outcome(name, collective, Form::blocking, a, in_place, Memory::device, Memory::device),
                     expected));
    EXPECT_TRUE(same(outcome(name, collective, form, a, in_place, mixed(1), mixed(2)), expected))
        << mixed(1) << " and " << mixed(2);
  }
}

template <class Body>
void for_each_size(MPI_Comm comm, MPI_Datatype type, const Body& body) {
  for (const int count : {3, 5000}) {
    Arguments arguments(comm, count, type);
    body(arguments);
  }
}

void compare_movement(const Arguments& a) {
  compare(rooted, a);
  compare(everyone, a);
  compare(everyone, a, true);
  for (const char* name : {"Gather", "Gatherv", "Scatter", "Scatterv"})
    compare({*rooted.find(name)}, a, rank == a.root);
}

void compare_reductions(Arguments& a) {
  for (const bool in_place : {false, true}) {
    if (in_place) a.root = 0;  // MPICH 4.0 crashes with any other
    compare(reduce, a, in_place && rank == a.root);
    compare(allreduce, a, in_place);
    compare(other_reductions, a, in_place);
  }
}

TEST(Collectives, MoveData) { for_each_size(world, MPI_INT, compare_movement); }

TEST(Collectives, MoveDerivedTypes) {
  for_each_size(world, vector_type(2, 1, 3, MPI_SHORT), compare_movement);
}

TEST(Collectives, Reduce) { for_each_size(world, MPI_UNSIGNED, compare_reductions); }

TEST(Collectives, ReducePairsWithPadding) {
  Arguments a(world, 700, MPI_SHORT_INT);
  a.op = MPI_MAXLOC;
  // The plain MPI may copy padding, so only the pairs are compared.
  const auto pairs = [&](Form form, Memory memory) {
    Bytes bytes = outcome("Allreduce", allreduce.begin()->second, form, a, false, memory, memory);
    for (std::size_t at = 0; at < bytes.size(); at += 8) bytes[at + 2] = bytes[at + 3] = 0;
    return bytes;
  };
  const Bytes expected = pairs(Form::plain, Memory::host);
  EXPECT_TRUE(same(pairs(Form::blocking, Memory::device), expected));
}

// Composes maps x -> ax + b, held as a and b with a gap between. The order matters.
void compose(void* in, void* out, int* count, MPI_Datatype*) {  // NOLINT(readability-non-const-parameter)
  const auto* first = static_cast<const unsigned*>(in);
  auto* second = static_cast<unsigned*>(out);
  for (int i = 0; i < *count; ++i, first += 3, second += 3) {
    second[2] += second[0] * first[2];
    second[0] *= first[0];
  }
}

TEST(Collectives, ReduceWithAUsersOperationOnADerivedType) {
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(compose, 0, &op);
  for_each_size(world, vector_type(2, 1, 2, MPI_UNSIGNED), [&](Arguments& a) {
    a.op = op;
    compare(reduce, a);
    compare(allreduce, a);
    compare({*other_reductions.find("Scan")}, a);
  });
  MPI_Op_free(&op);
}

TEST(Collectives, ReduceLocally) {
  const Bytes in = pattern(4000, 1);
  Bytes expected = pattern(4000, 2);
  PMPI_Reduce_local(in.data(), expected.data(), 1000, MPI_UNSIGNED, MPI_PROD);
  for (const Memory memory : {Memory::host, Memory::device}) {
    const Array a(memory, in);
    const Array b(memory == Memory::host ? Memory::device : Memory::host, pattern(4000, 2));
    MPI_Reduce_local(a.data(), b.data(), 1000, MPI_UNSIGNED, MPI_PROD);
    EXPECT_TRUE(same(b.read(), expected));
  }
}

TEST(Collectives, AmongNeighboursWithOpenEnds) {
  MPI_Comm line = MPI_COMM_NULL;
  const int periodic = 0;
  MPI_Cart_create(world, 1, &ranks, &periodic, 0, &line);
  for_each_size(line, vector_type(2, 1, 2, MPI_INT), [](const Arguments& a) { compare(neighbourly, a); });
  MPI_Comm_free(&line);
}

TEST(Collectives, BetweenTwoGroups) {
  if (ranks < 2) GTEST_SKIP() << "needs two ranks";
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(world, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 0, &inter);
  for_each_size(inter, MPI_UNSIGNED, [](const Arguments& a) {
    for (const Collectives* group : {&rooted, &everyone, &reduce, &allreduce}) compare(*group, a);
  });
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

TEST(Collectives, LeaveIgnoredArgumentsAlone) {
  const Array part(Memory::device, pattern(8, seed_of(rank)));
  const Array whole(Memory::device, Bytes(8 * static_cast<std::size_t>(ranks)));
  const std::vector<int> counts(static_cast<std::size_t>(ranks), 8);
  std::vector<int> displacements(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), displacements.begin(), 0);
  const RoutesTaken routes("collectives");
  if (rank == 0) {
    MPI_Gatherv(part.data(), 8, MPI_BYTE, whole.data(), counts.data(), displacements.data(), MPI_BYTE, 0,
                world);
    const Bytes gathered = whole.read();
    EXPECT_TRUE(same({gathered.end() - 8, gathered.end()}, pattern(8, seed_of(ranks - 1))));
  } else {
    MPI_Gatherv(part.data(), 8, MPI_BYTE, nullptr, nullptr, nullptr, MPI_DATATYPE_NULL, 0, world);
  }
  EXPECT_EQ(routes.names(), ranks == 1 ? "self" : "staged");
}

TEST(Collectives, OneRankHonoursDisplacements) {
  const Array out(Memory::device, pattern(4, 1));
  const Array in(Memory::device, Bytes(12));
  const int one = 1;
  const int zero = 0;
  const int eight = 8;
  MPI_Datatype type = MPI_INT;
  MPI_Allgatherv(out.data(), 1, type, in.data(), &one, &one, type, MPI_COMM_SELF);
  MPI_Alltoallw(out.data(), &one, &zero, &type, in.data(), &one, &eight, &type, MPI_COMM_SELF);
  Bytes expected(12);
  for (const int at : {4, 8}) std::ranges::copy(pattern(4, 1), expected.begin() + at);
  EXPECT_TRUE(same(in.read(), expected));
}

#if MPI_VERSION >= 4
TEST(Collectives, PersistentOnesReadTheirBufferAtEachStart) {
  const Array array(Memory::device, Bytes(4000));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Bcast_init_c(array.data(), array.size(), MPI_BYTE, 0, world, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; ++round) {
    array.write(pattern(4000, seed_of(rank, round)));
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(array.read(), pattern(4000, seed_of(0, round))));
  }
  MPI_Request_free(&request);
}
#endif

}  // namespace
}  // namespace test
