#include <gtest/gtest.h>

#include <map>
#include <random>
#include <thread>

#include "gpu/rows.hpp"
#include "gpu/turn_timer.hpp"
#include "support/range_allocator.hpp"
#include "support/shared_file.hpp"
#include "support/wire.hpp"

namespace ferry {
namespace {

TEST(RangeAllocator, NeverOverlapsNorCrossesASlabAndLosesNothing) {
  constexpr std::size_t slab = 64 * KiB;
  RangeAllocator allocator;
  for (std::size_t i = 0; i < 2; ++i) allocator.add_slab(i * slab, slab, i);
  std::mt19937 random(1);
  std::map<Address, std::pair<Lease, std::size_t>> held;
  for (int step = 0; step < 5000; ++step) {
    const std::size_t bytes = 1 + random() % 9000;
    if (Lease lease(allocator, bytes); lease) {
      const Address start = lease.start();
      EXPECT_EQ((start + bytes - 1) / slab, lease.slab());
      EXPECT_TRUE(held.try_emplace(start, std::move(lease), bytes).second);
    } else {
      held.erase(std::next(held.begin(), static_cast<std::ptrdiff_t>(random() % held.size())));
    }
    Address end = 0;
    for (const auto& [start, entry] : held) ASSERT_GE(start, std::exchange(end, start + entry.second));
  }
  held.clear();
  EXPECT_FALSE(allocator.take(slab + 1));
  EXPECT_TRUE(allocator.take(slab) && allocator.take(slab));
}

TEST(Rows, MergeWhenAdjacentOrEvenlySpacedWithinOneAllocation) {
  const auto row = [](Address from, Address to, std::uint64_t allocation = 1) {
    return gpu::Rows{{from, 0, allocation}, {to, 0, 9}, 8};
  };
  gpu::Rows adjacent = row(100, 500);
  EXPECT_FALSE(adjacent.absorb(row(108, 508, 2), true));
  EXPECT_TRUE(adjacent.absorb(row(108, 508), false));
  EXPECT_EQ(adjacent.width, 16U);

  gpu::Rows spaced = row(100, 500);
  EXPECT_FALSE(spaced.absorb(row(108, 564), false));
  EXPECT_FALSE(spaced.absorb(row(92, 564), true));
  EXPECT_TRUE(spaced.absorb(row(108, 564), true) && spaced.absorb(row(116, 628), true));
  EXPECT_FALSE(spaced.absorb(row(124, 700), true));
  EXPECT_EQ(spaced.count, 3U);
}

TEST(TurnTimer, OnlyCopiesSeenToWaitAgainAndAgainCountAndNotForLong) {
  using namespace std::chrono_literals;
  gpu::join_gpu_table(Mapping(2 * gpu::gpu_table_bytes_per_rank), 0);
  gpu::publish_gpu(7, false);
  gpu::TurnTimer timer;
  const auto slow_copies = [&](int count, bool seen_unfinished) {
    for (; count > 0; --count) {
      timer.start(1, 64);
      std::this_thread::sleep_for(40ms);
      for (int look = 0; seen_unfinished && look < 2; ++look) timer.observed(0);
      timer.observed(1);
    }
  };
  slow_copies(4, false);
  slow_copies(3, true);
  EXPECT_FALSE(gpu::ranks_take_turns(7));
  slow_copies(1, true);
  EXPECT_TRUE(gpu::ranks_take_turns(7));
  EXPECT_FALSE(gpu::ranks_take_turns(9));
  std::this_thread::sleep_for(1s);
  EXPECT_FALSE(gpu::ranks_take_turns(7));
}

TEST(Wire, AReaderStopsAtTheEnd) {
  std::vector<std::byte> bytes;
  Writer(bytes).put(std::uint32_t{7});
  EXPECT_THROW(Reader(bytes).get<std::uint64_t>(), Error);
  EXPECT_THROW(Reader(bytes).get_all<std::uint32_t>(SIZE_MAX / 2), Error);
  EXPECT_EQ(Reader(bytes).get<std::uint32_t>(), 7U);
}

TEST(SharedFile, OpensByKeyButNotByAStaleOne) {
  const SharedFile file("test", 4 * KiB);
  *pointer_to(file.map().start()) = std::byte{42};
  EXPECT_EQ(*pointer_to(SharedFile(file.key()).map().start()), std::byte{42});
  SharedFile::Key stale = file.key();
  ++stale.inode;
  EXPECT_THROW(SharedFile{stale}, Error);
}

}  // namespace
}  // namespace ferry
