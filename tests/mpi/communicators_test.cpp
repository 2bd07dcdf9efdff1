// Every communicator is as good as MPI_COMM_WORLD from its first collective, and costs no second one.
#include <deque>

#include "mpi/common.hpp"

namespace test {
namespace {

enum class Start { blocking, nonblocking, persistent };
constexpr std::array all_starts{Start::blocking, Start::nonblocking, Start::persistent};

// Checks a large sum on the GPU, and returns its route.
std::string route_of_sum(MPI_Comm comm, Start start) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  const Array array(Memory::device, repeated(3));
  const RoutesTaken routes("collectives");
  if (start == Start::blocking) allreduce_sum(array, comm);
  if (start == Start::nonblocking) wait_on(iallreduce_sum(array, comm));
  if (start == Start::persistent) {
    MPI_Request request = MPI_REQUEST_NULL;
    FERRY_PERSISTENT(Allreduce)
    (MPI_IN_PLACE, array.data(), large_int_count(), MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
  }
  EXPECT_TRUE(same(array.read(), repeated(3 * size)));
  return routes.names();
}

MPI_Comm split_world(int color, int key) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(world, color, key, &comm);
  return comm;
}

MPI_Comm between_even_and_odd() {
  MPI_Comm half = split_world(rank % 2, rank);
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Intercomm_create(half, 0, world, 1 - rank % 2, 0, &inter);
  MPI_Comm_free(&half);
  return inter;
}

// Ways to make a communicator of all ranks.
const std::map<std::string, void (*)(MPI_Comm*)> comm_constructors{
    {"dup", [](MPI_Comm* comm) { MPI_Comm_dup(world, comm); }},
    {"idup", [](MPI_Comm* comm) { *comm = idup_of(world); }},
    {"idup of an idup",
     [](MPI_Comm* comm) {
       MPI_Comm parent = idup_of(world);
       *comm = idup_of(parent);
       MPI_Comm_free(&parent);
     }},
    {"split", [](MPI_Comm* comm) { *comm = split_world(0, rank); }},
    {"reversed split", [](MPI_Comm* comm) { *comm = split_world(0, -rank); }},
    {"create_group",
     [](MPI_Comm* comm) {
       MPI_Group all = MPI_GROUP_NULL;
       MPI_Comm_group(world, &all);
       MPI_Comm_create_group(world, all, 7, comm);
       MPI_Group_free(&all);
     }},
    {"cart_create",
     [](MPI_Comm* comm) {
       const int periodic = 1;
       MPI_Cart_create(world, 1, &ranks, &periodic, 0, comm);
     }},
    {"intercomm_merge",
     [](MPI_Comm* comm) {
       MPI_Comm inter = between_even_and_odd();
       MPI_Intercomm_merge(inter, rank % 2, comm);
       MPI_Comm_free(&inter);
     }},
};

class Communicators : public testing::Test {
 protected:
  static void SetUpTestSuite() { let_mappings_close(); }

  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
    usual_route = route_of_sum(world, Start::blocking);
    nonblocking_route = has_teams_for_nonblocking_calls() ? usual_route : "staged";
  }

  std::string route_for(Start start) const {
    return start == Start::blocking ? usual_route : nonblocking_route;
  }

  // Starts a different sum on each, in opposite orders on even and odd ranks.
  static void sum_on_all_at_once(const std::vector<MPI_Comm>& comms) {
    const int n = static_cast<int>(comms.size());
    std::deque<Array> arrays;
    for (int i = 0; i < n; ++i) arrays.emplace_back(Memory::device, repeated(i + 1));
    std::vector<MPI_Request> requests;
    for (int step = 0; step < n; ++step) {
      const std::size_t i = as_size(rank % 2 == 0 ? step : n - 1 - step);
      requests.push_back(iallreduce_sum(arrays[i], comms[i]));
    }
    MPI_Waitall(n, requests.data(), MPI_STATUSES_IGNORE);
    for (int i = 0; i < n; ++i) EXPECT_TRUE(same(arrays[as_size(i)].read(), repeated((i + 1) * ranks))) << i;
  }

  const Deadline guard = watchdog();
  std::string usual_route, nonblocking_route;
};

TEST_F(Communicators, TheFirstCollectiveTakesTheUsualRoute) {
  for (const auto& [name, construct] : comm_constructors) {
    for (const Start start : all_starts) {
      MPI_Comm comm = MPI_COMM_NULL;
      construct(&comm);
      EXPECT_EQ(route_of_sum(comm, start), route_for(start)) << name << ", form " << static_cast<int>(start);
      MPI_Comm_free(&comm);
    }
  }
}

TEST_F(Communicators, SeveralWithOneGroupAreInUseAtOnce) {
  std::vector<MPI_Comm> comms;
  for (int copy = 0; copy < 2; ++copy)
    for (const auto& [name, construct] : comm_constructors) construct(&comms.emplace_back());
  const RoutesTaken routes("collectives");
  for (int round = 0; round < 2; ++round) sum_on_all_at_once(comms);
  EXPECT_EQ(routes.names(), nonblocking_route);
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

TEST_F(Communicators, RanksThatHaveMadeDifferentNumbersOfThemStillAgree) {
  MPI_Comm part = split_world(rank == 0 ? 0 : 1, rank);
  std::vector<MPI_Comm> extra(rank == 0 ? 1 : 4);
  for (MPI_Comm& comm : extra) {
    comm = idup_of(part);
    route_of_sum(comm, Start::nonblocking);
  }
  std::vector comms{idup_of(world), split_world(0, rank)};
  const RoutesTaken routes("collectives");
  sum_on_all_at_once(comms);
  EXPECT_EQ(routes.names(), nonblocking_route);
  for (auto* list : {&comms, &extra})
    for (MPI_Comm& comm : *list) MPI_Comm_free(&comm);
  MPI_Comm_free(&part);
}

TEST_F(Communicators, AnIntercommunicatorsFirstCollectiveIsLikeItsLaterOnes) {
  const auto gather = [](MPI_Comm inter) {
    int remote = 0;
    MPI_Comm_remote_size(inter, &remote);
    const int count = large_int_count();
    const Array out(Memory::device, repeated(rank % 2));
    const Array in(Memory::device, repeated(-1, count * remote));
    const RoutesTaken routes("collectives");
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(out.data(), count, MPI_INT, in.data(), count, MPI_INT, inter, &request);
    wait_on(request);
    EXPECT_TRUE(same(in.read(), repeated(1 - rank % 2, count * remote)));
    return routes.names();
  };
  std::array inters{between_even_and_odd(), between_even_and_odd(), MPI_Comm{MPI_COMM_NULL}};
  inters[2] = idup_of(inters[0]);
  const std::string first = gather(inters[0]);
  for (MPI_Comm& inter : inters) {
    EXPECT_EQ(gather(inter), first);
    MPI_Comm_free(&inter);
  }
}

TEST_F(Communicators, ThereIsNoLimitToThoseInUse) {
  if (ranks > 2) GTEST_SKIP() << "slow on few cores";
  std::deque<Lenient> many;
  for (std::size_t i = 0; i < 135; ++i)
    EXPECT_EQ(route_of_sum(many.emplace_back().comm, all_starts.at(i % 3)), route_for(all_starts.at(i % 3)))
        << i;
  EXPECT_EQ(route_of_sum(many.front().comm, Start::blocking), usual_route);
}

TEST_F(Communicators, ThereIsNoLimitToPersistentCollectives) {
  if (ranks > 2) GTEST_SKIP() << "slow on few cores";
  const Array array(Memory::device, repeated(1));
  std::vector<MPI_Request> requests(135, MPI_REQUEST_NULL);
  for (MPI_Request& request : requests) {
    FERRY_PERSISTENT(Allreduce)
    (MPI_IN_PLACE, array.data(), large_int_count(), MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &request);
  }
  const RoutesTaken routes("collectives");
  MPI_Start(&requests.back());
  MPI_Wait(&requests.back(), MPI_STATUS_IGNORE);
  EXPECT_TRUE(same(array.read(), repeated(ranks)));
  EXPECT_EQ(routes.names(), nonblocking_route);
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

#ifdef MPICH_VERSION
// How many more communicators MPICH can make. It has 2,048 context ids, and keeps three.
constexpr int bare_context_ids = 2045;
int free_context_ids() {
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  std::vector<MPI_Comm> made;
  MPI_Comm copy = MPI_COMM_NULL;
  while (PMPI_Comm_dup(MPI_COMM_SELF, &copy) == MPI_SUCCESS) made.push_back(copy);
  for (MPI_Comm& comm : made) PMPI_Comm_free(&comm);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
  return static_cast<int>(made.size());
}

TEST_F(Communicators, MpichHasNearlyAllItsContextIdsLeft) {
  std::deque<Lenient> many(21);
  for (std::size_t i = 0; i < many.size(); ++i) route_of_sum(many[i].comm, all_starts.at(i % 3));
  EXPECT_GE(free_context_ids() + std::ssize(many), bare_context_ids - 8);
}

TEST_F(Communicators, AGpuWindowTakesNoMoreContextIdsThanAPlainOne) {
  const auto left_beside_windows = [](Memory memory, auto create, auto destroy) {
    const Array array(memory, Bytes(64));
    std::array<MPI_Win, 4> windows{};
    for (MPI_Win& window : windows) create(array.data(), array.size(), 1, MPI_INFO_NULL, world, &window);
    const int left = free_context_ids();
    for (MPI_Win& window : windows) destroy(&window);
    return left;
  };
  const int on_gpu = left_beside_windows(Memory::device, MPI_Win_create, MPI_Win_free);
  EXPECT_EQ(on_gpu, left_beside_windows(Memory::host, PMPI_Win_create, PMPI_Win_free));
}
#endif

}  // namespace
}  // namespace test
