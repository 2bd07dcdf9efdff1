// Each collective, against the plain MPI on host arrays.
#include <functional>
#include <numeric>
#include <span>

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

  int slots = std::max(4, ranks);
  MPI_Comm comm;
  int count;
  MPI_Datatype type;
  MPI_Op op = MPI_SUM;
  int me = 0, root = 0;
  bool forms_differ = false;  // in the plain MPI
  MPI_Aint extent = 0;
  std::vector<int> counts, pair_counts, even_counts, displacements, byte_displacements;
  std::vector<MPI_Aint> addresses;
  std::vector<MPI_Datatype> types;
};

enum class Form { blocking, nonblocking, persistent };
using Collective = std::function<void(bool plain, Form, void* s, void* r, const Arguments& a)>;

#define COLLECTIVE(Name, Iname, ...)                                                        \
  {                                                                                         \
#Name, [](bool plain, Form form, [[maybe_unused]] void* s, void* r, const Arguments& a) { \
    call_in_form(form, plain ? PMPI_##Name : MPI_##Name, plain ? PMPI_##Iname : MPI_##Iname, \
                 FERRY_PERSISTENT(Name), __VA_ARGS__, a.comm); } \
  }

template <class Blocking, class Nonblocking, class Persistent, class... Passed>
void call_in_form(Form form, Blocking* now, Nonblocking* start, Persistent* init, Passed... passed) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (form == Form::persistent && is_mpich_3) form = Form::nonblocking;  // it has no others
  if (form == Form::blocking) now(passed...);
  if (form == Form::nonblocking) start(passed..., &request);
  if (form == Form::persistent) {
    init(passed..., MPI_INFO_NULL, &request);
    MPI_Start(&request);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (form == Form::persistent) MPI_Request_free(&request);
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
Bytes outcome(const std::string& name, const Collective& collective, bool plain, Form form,
              const Arguments& a, bool in_place, Memory send, Memory receive) {
  const Array s(send, pattern(a.bytes(), seed_of(rank, 1)));
  const Array r(receive, pattern(a.bytes(), seed_of(rank, 2)));
  collective(plain, form, in_place ? MPI_IN_PLACE : s.data(), r.data(), a);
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
    const auto check = [&, &name = name, &collective = collective](Form form, Memory send, Memory receive) {
      const Form plain = form == Form::blocking || !a.forms_differ ? Form::blocking : Form::nonblocking;
      const Bytes expected = outcome(name, collective, true, plain, a, in_place, Memory::host, Memory::host);
      EXPECT_TRUE(same(outcome(name, collective, false, form, a, in_place, send, receive), expected))
          << name << " of " << a.count << (in_place ? " in place" : "") << " in form "
          << static_cast<int>(form) << ", " << send << " and " << receive;
    };
    const auto mixed = [&](std::size_t step, std::span<const Memory> kinds) {
      return kinds[(turn + step * seed_of(rank + 1)) % kinds.size()];
    };
    const auto form = [&](std::size_t shift) {
      return static_cast<Form>((turn / 2 + shift) % (a.forms_differ ? 2 : 3));
    };
    ++turn;
    check(form(0), Memory::device, Memory::device);
    check(form(1), mixed(1, all_memory), mixed(2, all_memory));
    const auto gpu_memory = std::span(all_memory).subspan(2);
    if (turn % 2 == 0) check(form(2), mixed(1, gpu_memory), mixed(3, gpu_memory));
    if (turn % 2 == 1) check(form(2), Memory::host, Memory::host);
  }
}

template <class Body>
void for_each_size(MPI_Comm comm, MPI_Datatype type, const Body& body) {
  for (const int count : {3, static_cast<int>(ferry::settings().collective_threshold / 4) + 1501}) {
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

void compare_neighbourly(MPI_Comm comm, bool forms_differ = false) {
  for_each_size(comm, vector_type(2, 1, 2, MPI_INT), [&](Arguments& a) {
    a.forms_differ = forms_differ;
    compare(neighbourly, a);
  });
  MPI_Comm_free(&comm);
}

TEST(Collectives, AmongNeighboursOnAGrid) {
  const std::array sizes{ranks, 1};
  for (const std::array<int, 2>& periodic : {std::array{0, 0}, std::array{1, 0}, std::array{1, 1}}) {
    MPI_Comm grid = MPI_COMM_NULL;
    MPI_Cart_create(world, 2, sizes.data(), periodic.data(), 0, &grid);
    compare_neighbourly(grid, true);
  }
}

TEST(Collectives, AmongNeighboursOnAGraph) {
  std::vector<int> index;
  std::vector<int> edges;
  for (int node = 0; node < ranks; ++node) {
    edges.insert(edges.end(), {node, (node + ranks - 1) % ranks, (node + 1) % ranks});
    index.push_back(3 * (node + 1));
  }
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Graph_create(world, ranks, index.data(), edges.data(), 0, &graph);
  compare_neighbourly(graph, true);
  const int weight = 1;
  MPI_Dist_graph_create_adjacent(world, rank > 0 ? 1 : 0, &previous, &weight, next > 0 ? 1 : 0, &next,
                                 &weight, MPI_INFO_NULL, 0, &graph);
  Collectives sound = neighbourly;
  sound.erase("Neighbor_alltoallw");  // MPICH 4.0 loses blocks where more come in than go out
  for_each_size(graph, MPI_INT, [&](const Arguments& a) { compare(sound, a); });
  MPI_Comm_free(&graph);
}

TEST(Collectives, BetweenTwoGroups) {
  if (ranks < 2) GTEST_SKIP() << "needs two ranks";
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(world, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 0, &inter);
  for_each_size(inter, MPI_UNSIGNED, [](const Arguments& a) {
    for (const Collectives* group : {&rooted, &everyone, &reduce, &allreduce}) compare(*group, a);
    if (ranks % 2 == 0) compare({*other_reductions.find("Reduce_scatter_block")}, a);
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
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iscatterv(rank == 0 ? whole.data() : nullptr, rank == 0 ? counts.data() : nullptr,
                rank == 0 ? displacements.data() : nullptr, rank == 0 ? MPI_BYTE : MPI_DATATYPE_NULL,
                rank == 0 ? MPI_IN_PLACE : part.data(), rank == 0 ? -1 : 8,
                rank == 0 ? MPI_DATATYPE_NULL : MPI_BYTE, 0, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(part.read(), pattern(8, seed_of(rank))));
}

// Two neighbouring host copies could be given to the host MPI under one address.
TEST(Collectives, SmallBlocksMayStartAnywhere) {
  const std::vector<int> counts(as_size(ranks), 4);
  for (int first = 0; first <= 256; first += 16) {
    std::vector<int> displacements(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), displacements.begin(), first);
    const Array out(Memory::device, bytes_of(std::vector(4, first + rank)));
    std::vector<int> expected(as_size(first), -1);
    for (int each = 0; each < ranks; ++each) expected.insert(expected.end(), 4, first + each);
    const Array in(Memory::device, Bytes(4 * expected.size(), 255));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgatherv(out.data(), 4, MPI_INT, in.data(), counts.data(), displacements.data(), MPI_INT, world,
                    &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(values_of<int>(in.read()), expected) << first;
  }
}

// Its displacements count bytes. As counts of tiles they would span more than any memory.
TEST(Collectives, AStagedScatterTakesTilesOfAResizedType) {
  constexpr int tile_bytes = 64 * KiB, far = 2000 * 1000 * 1000;
  void* matrix = nullptr;
  if (rank == 0) must(cudaMalloc(&matrix, std::size_t{far} + tile_bytes));
  if (rank == 0) must(cudaMemset(matrix, 1, tile_bytes));
  if (rank == 0) must(cudaMemset(static_cast<char*>(matrix) + far, 2, tile_bytes));
  MPI_Datatype resized = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(vector_type(2, tile_bytes / 2, tile_bytes / 2, MPI_BYTE), 0, 1, &resized);
  const Type tile(resized);
  MPI_Comm teamless = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(world, &teamless, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  const std::vector<int> counts(as_size(ranks), 1);
  std::vector<int> displacements(counts.size(), far);
  displacements[0] = 0;
  const Array in(Memory::device, Bytes(tile_bytes));
  MPI_Iscatterv(matrix, counts.data(), displacements.data(), tile, in.data(), tile_bytes, MPI_BYTE, 0,
                teamless, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(in.read(), Bytes(tile_bytes, rank == 0 ? 1 : 2)));
  MPI_Comm_free(&teamless);
  must(cudaFree(matrix));
}

TEST(Collectives, ExscanIgnoresTheFirstRanksResult) {
  for (const int count : {100, static_cast<int>(ferry::settings().collective_threshold)}) {
    const Array out(Memory::device, bytes_of(std::vector(as_size(count), 1)));
    const Array in(Memory::device, Bytes(rank == 0 ? 4 : 4 * as_size(count)));
    MPI_Exscan(out.data(), in.data(), count, MPI_INT, MPI_SUM, world);
    EXPECT_TRUE(same(in.read(), bytes_of(std::vector(rank == 0 ? 1 : as_size(count), rank))));
  }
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

TEST(Collectives, LargerThanThePools) {
  if (ferry::settings().device_pool > MiB) GTEST_SKIP() << "needs the smallest pools";
  Arguments a(world, 80001, MPI_UNSIGNED);
  a.root = 0;
  for (const Collectives* group : {&allreduce, &other_reductions}) compare(*group, a, true);
  compare({*everyone.find("Alltoallv")}, a, true);
  compare({*rooted.find("Bcast"), *everyone.find("Allgather"), *reduce.begin()}, a);
}

}  // namespace
}  // namespace test
