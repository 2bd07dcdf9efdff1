// Every pairing of memory kinds, at sizes either side of every threshold.
#include <set>

#include "harness/world.hpp"

namespace test {
namespace {

constexpr int spare_room = 5;

std::set<std::size_t> sizes_around_thresholds() {
  const ferry::Settings& s = ferry::settings();
  std::set<std::size_t> sizes{0, 1, 95, 96, 97, s.eager_limit, s.eager_limit + 1};
  for (const std::size_t at : {s.ipc_threshold, s.ipc_threshold_same_gpu, s.pinned_threshold})
    sizes.insert({at - 1, at});
  return sizes;
}

bool ipc_serves(Memory from, Memory to, std::size_t bytes, bool one_gpu, bool taking_turns) {
  const ferry::Settings& s = ferry::settings();
  if (!s.allow_ipc || from == Memory::host || to == Memory::host) return false;
  const bool both_on_gpu = on_gpu(from) && on_gpu(to);
  const bool has_handle = from == Memory::device || to == Memory::device;
  if (!has_handle && !both_on_gpu) return false;
  if (!both_on_gpu || !one_gpu) return bytes >= s.ipc_threshold;
  if (!has_handle) return bytes >= s.ipc_threshold_same_gpu * 8;
  return bytes >= (taking_turns ? s.ipc_threshold_same_gpu : s.ipc_threshold);
}

std::string route_without_ticket(Memory to, std::size_t bytes) {
  if (bytes == 0 || !on_gpu(to)) return "";
  return bytes <= ferry::settings().eager_limit ? "eager" : "staged";
}

// What docs/routes.md promises, as the receiver counts it.
std::string expected_route(Memory from, Memory to, std::size_t bytes, bool taking_turns) {
  const ferry::Settings& s = ferry::settings();
  if (over_aware_mpi && !same_node(previous, rank) && on_gpu(to) && bytes + spare_room > s.eager_limit)
    return "native";
  const bool large = on_gpu(from) ? bytes > s.eager_limit
                                  : from == Memory::pinned && bytes >= s.pinned_threshold &&
                                        (same_node(previous, rank) || helper_calls_mpi);
  if (!large || !uses_tickets(previous, rank)) return route_without_ticket(to, bytes);
  if (!same_node(previous, rank)) return "pipeline";
  if (previous == rank) return s.allow_self ? "self" : "staged";
  if (ipc_serves(from, to, bytes, gpu_of(previous) == gpu_of(rank), taking_turns)) return "ipc";
  return s.allow_shared ? "shared" : "staged";
}

// Pinned memory takes no ticket if earlier messages went to the host, and a mailbox may not be ready.
std::set<std::string> possible_routes(Memory from, Memory to, std::size_t bytes) {
  std::set routes{expected_route(from, to, bytes, true), expected_route(from, to, bytes, false)};
  if (from == Memory::pinned) routes.insert(route_without_ticket(to, bytes));
  if (on_gpu(from) && on_gpu(to) && bytes > ferry::settings().eager_limit &&
      ferry::settings().allow_mailbox && previous != rank && same_node(previous, rank) &&
      concurrent(previous, rank))
    routes.insert("mailbox");
  return routes;
}

// Every rank sends to the next, from and to odd offsets, into a buffer with room to spare.
void check_ring(Memory from, Memory to, const std::set<std::size_t>& sizes) {
  const std::size_t room = *sizes.rbegin() + spare_room;
  const Bytes blank = pattern(room, 999);
  const Bytes sent = pattern(room, seed_of(previous));
  const Array out(from, pattern(room, seed_of(rank)), 3);
  const Array in(to, blank, 1);
  for (const std::size_t bytes : sizes) {
    SCOPED_TRACE(testing::Message() << bytes << " bytes from " << from << " to " << to);
    const RoutesTaken routes("received");
    MPI_Status status;
    const int count = static_cast<int>(bytes);
    MPI_Sendrecv(out.data(), count, MPI_BYTE, next, 7, in.data(), count + spare_room, MPI_BYTE, previous, 7,
                 world, &status);
    Bytes expected = blank;
    std::copy_n(sent.begin(), bytes, expected.begin());
    EXPECT_TRUE(same(in.read(), expected));
    EXPECT_EQ(count_of(status), count);
    EXPECT_EQ(status.MPI_SOURCE, previous);
    EXPECT_EQ(status.MPI_TAG, 7);
    EXPECT_TRUE(possible_routes(from, to, bytes).contains(routes.names())) << routes.names();
    in.write(blank);
  }
}

TEST(Routes, EveryPairOfMemoryKinds) {
  for (const Memory from : all_memory) {
    for (const Memory to : all_memory) check_ring(from, to, sizes_around_thresholds());
  }
}

TEST(Routes, MessagesOfManyChunks) {
  const ferry::Settings& s = ferry::settings();
  const std::size_t through_device = 8 * s.ipc_threshold_same_gpu;
  const std::set sizes{s.chunk_size, s.chunk_size + 1, 9 * s.chunk_size - 1, through_device - 1,
                       through_device};
  check_ring(Memory::device, Memory::device, sizes);
  check_ring(Memory::device, Memory::host, sizes);
  check_ring(Memory::host, Memory::device, sizes);
  check_ring(Memory::pool, Memory::vmm, sizes);
}

TEST(Routes, PinnedMemoryTakesTicketsOnlyWhileItsMessagesGoToAGpu) {
  const std::size_t bytes = ferry::settings().pinned_threshold;
  const Array out(Memory::pinned, pattern(bytes, seed_of(rank)));
  const auto settled_route = [&](Memory to) {
    const Array in(to, Bytes(bytes));
    for (int round = 0; round < 20; ++round) ring(out, in);
    MPI_Barrier(world);
    const RoutesTaken routes("received");
    ring(out, in);
    EXPECT_TRUE(same(in.read(), pattern(bytes, seed_of(previous))));
    return routes.names();
  };
  EXPECT_EQ(settled_route(Memory::pinned), "");
  const std::string to_gpu = settled_route(Memory::device);
  EXPECT_TRUE(to_gpu == expected_route(Memory::pinned, Memory::device, bytes, true) ||
              to_gpu == expected_route(Memory::pinned, Memory::device, bytes, false))
      << to_gpu;
}

TEST(Routes, PartlyPinnedHostMemory) {
  const std::size_t bytes = one_size_per_route()[2];
  Bytes host = pattern(bytes + 8192, seed_of(rank));
  must(cudaHostRegister(host.data(), 4096, cudaHostRegisterDefault));
  const Array gpu(Memory::device, Bytes(bytes));
  MPI_Sendrecv(host.data(), gpu.size(), MPI_BYTE, next, 0, gpu.data(), gpu.size(), MPI_BYTE, previous, 0,
               world, MPI_STATUS_IGNORE);
  std::ranges::fill(host, 0);
  MPI_Sendrecv(gpu.data(), gpu.size(), MPI_BYTE, previous, 0, host.data(), gpu.size(), MPI_BYTE, next, 0,
               world, MPI_STATUS_IGNORE);
  must(cudaHostUnregister(host.data()));
  host.resize(bytes);
  EXPECT_TRUE(same(host, pattern(bytes, seed_of(rank))));
}

}  // namespace
}  // namespace test
