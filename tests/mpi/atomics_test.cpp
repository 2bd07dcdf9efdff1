// Accumulates and the calls that fetch.
#include <numeric>

#include "harness/window.hpp"

namespace test {
namespace {

using Atomics = WindowTest;
template <class T>
std::vector<T> small_numbers(std::size_t count, unsigned seed) {
  std::vector<T> values(count);
  std::ranges::transform(pattern(count, seed), values.begin(),
                         [](std::uint8_t byte) { return T(byte % 11); });
  return values;
}

struct DoubleInt {
  DoubleInt() = default;
  explicit DoubleInt(int number) : value(number % 3), index(number) {}
  double value = 0;
  int index = 0, padding = 0;
  bool operator==(const DoubleInt&) const = default;
};

// Every `step`th element of the window is changed, and with `fetch` also read.
template <class T>
void accumulate(MPI_Datatype type, MPI_Op op, std::size_t count, int step, bool fetch, Memory at_target,
                Memory at_origin) {
  SCOPED_TRACE(testing::Message() << count << " of " << sizeof(T) << " B, step " << step << ", fetch "
                                  << fetch);
  const auto n = static_cast<int>(count);
  const auto stride = static_cast<std::size_t>(step);
  const auto initial = [&](int owner) { return small_numbers<T>(count * stride, seed_of(owner)); };
  const auto operand = [&](int owner) { return small_numbers<T>(count, seed_of(owner, 1)); };
  const Window window(at_target, bytes_of(initial(rank)));
  const Array out(at_origin, bytes_of(operand(rank)));
  const Array in(at_origin, bytes_of(std::vector<T>(count)));
  // Open MPI 4 fetches garbage through a derived type without gaps.
  const Type gapped = vector_type(n, 1, step, type);
  MPI_Datatype spread = step == 1 ? type : MPI_Datatype{gapped};
  const int spreads = step == 1 ? n : 1;
  window.during(Epoch::lock_all, [&] {
    EXPECT_EQ(fetch ? MPI_Get_accumulate(out.data(), n, type, in.data(), n, type, next, 0, spreads, spread,
                                         op, window)
                    : MPI_Accumulate(out.data(), n, type, next, 0, spreads, spread, op, window),
              MPI_SUCCESS);
  });
  std::vector<T> expected = initial(rank);
  std::vector<T> fetched(count);
  const std::vector<T> given = operand(previous);
  const std::vector<T> theirs = initial(next);
  for (std::size_t i = 0; i < count; ++i) {
    if (fetch) fetched[i] = theirs[i * stride];
    if (op == MPI_REPLACE) expected[i * stride] = given[i];
    if (op != MPI_REPLACE && op != MPI_NO_OP)
      PMPI_Reduce_local(&given[i], &expected[i * stride], 1, type, op);
  }
  EXPECT_TRUE(values_of<T>(window.read()) == expected);
  EXPECT_TRUE(values_of<T>(in.read()) == fetched);
}

// It comes first, since only a process's first such call asks anything new of the host MPI.
TEST_F(Atomics, OneWithoutAKernelDoesNotWaitForAPendingIdup) {
  if (!ferry::settings().helper_thread) GTEST_SKIP() << "needs a helper";
  const Window window(Memory::device, bytes_of(std::vector{1.0L}));
  const long double addend = 2;
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) {
    MPI_Comm_idup(world, &copy, &request);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Accumulate(&addend, 1, MPI_LONG_DOUBLE, 0, 0, 1, MPI_LONG_DOUBLE, MPI_SUM, window);
    MPI_Win_unlock(0, window);
  }
  if (rank > 0) MPI_Recv(nullptr, 0, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
  if (next > 0) MPI_Send(nullptr, 0, MPI_BYTE, next, 0, world);
  if (rank > 0) MPI_Comm_idup(world, &copy, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&copy);
  EXPECT_EQ(values_of<long double>(window.read()), std::vector{rank == 0 ? 3.0L : 1.0L});
}

TEST_F(Atomics, EveryWayOfAccumulatingAgreesWithTheHostMpi) {
  const std::array<std::size_t, 3> counts{3, ferry::settings().eager_limit, 40001};
  for (const std::size_t count : counts) {
    for (const bool fetch : {false, true}) {
      accumulate<int>(MPI_INT, MPI_SUM, count, 1, fetch, Memory::device, Memory::device);
      accumulate<double>(MPI_DOUBLE, MPI_PROD, count, 3, fetch, Memory::pool, Memory::host);
      accumulate<short>(MPI_SHORT, MPI_REPLACE, count, 2, fetch, Memory::device, Memory::managed);
      accumulate<float>(MPI_FLOAT, MPI_MAX, count, 2, fetch, Memory::host, Memory::device);
      if (!ferry::settings().helper_thread) continue;
      accumulate<long double>(MPI_LONG_DOUBLE, MPI_SUM, count, 1, fetch, Memory::device, Memory::device);
      accumulate<DoubleInt>(MPI_DOUBLE_INT, MPI_MINLOC, count, 2, fetch, Memory::device, Memory::device);
    }
    accumulate<long>(MPI_LONG, MPI_NO_OP, count, 2, true, Memory::vmm, Memory::device);
  }
}

// Ferry knows no arithmetic for MPI_CHAR, which both MPIs take for a number.
TEST_F(Atomics, OneThatOnlyTheHostMpiComputesEndsWhileItsTargetIsInABarrier) {
  for (const int count : {3, 600000}) {
    const Window window(Memory::device, Bytes(as_size(count), 5));
    const Array addend(Memory::device, Bytes(as_size(count), 2));
    const Array before(Memory::device, Bytes(as_size(count)));
    if (rank == ranks - 1) {
      MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
      EXPECT_EQ(MPI_Get_accumulate(addend.data(), count, MPI_CHAR, before.data(), count, MPI_CHAR, 0, 0,
                                   count, MPI_CHAR, MPI_SUM, window),
                MPI_SUCCESS);
      MPI_Win_unlock(0, window);
      EXPECT_TRUE(same(before.read(), Bytes(as_size(count), 5)));
    }
    MPI_Barrier(world);
    EXPECT_TRUE(same(window.read(), Bytes(as_size(count), rank == 0 ? 7 : 5)));
  }
}

TEST_F(Atomics, AStridedOriginIsAccumulatedInPieces) {
  constexpr int count = 50000;
  const Window window(Memory::device, bytes_of(std::vector(count, 5)));
  std::vector<int> numbers(std::size_t{2} * count);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Array out(Memory::device, bytes_of(numbers));
  const Array in(Memory::device, bytes_of(numbers));
  const Type even = vector_type(count, 1, 2, MPI_INT);
  window.during(Epoch::lock, [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Rget_accumulate(out.data(), 1, even, in.data(), 1, even, next, 0, count, MPI_INT, MPI_SUM, window,
                        &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  });
  std::vector<int> sums(count);
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = 5 + std::exchange(numbers[2 * i], 5);
  EXPECT_TRUE(values_of<int>(window.read()) == sums);
  EXPECT_TRUE(values_of<int>(in.read()) == numbers);
}

TEST_F(Atomics, AllRanksMayAccumulateIntoTheSameElements) {
  constexpr int count = 3000, rounds = 10;
  const Window window(Memory::device, Bytes(count * sizeof(int)));
  const Array ones(rank % 2 == 0 ? Memory::device : Memory::host, bytes_of(std::vector(count, 1)));
  window.during(Epoch::fence, [&] {
    for (int round = 0; round < rounds; ++round) {
      MPI_Accumulate(ones.data(), count, MPI_INT, 0, 0, count, MPI_INT, MPI_SUM, window);
      MPI_Accumulate(ones.data(), 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    }
  });
  std::vector<int> expected(count, rank == 0 ? rounds * ranks : 0);
  expected[0] *= 2;
  EXPECT_TRUE(values_of<int>(window.read()) == expected);
}

TEST_F(Atomics, OneOriginsCallsKeepTheirOrder) {
  constexpr int count = 60000;
  const Window window(Memory::device, Bytes(count * sizeof(int)));
  const Array large(Memory::device, bytes_of(std::vector(count, 7)));
  const int small = 9;
  int seen = 0;
  window.during(Epoch::lock, [&] {
    const MPI_Aint last = (count - 1) * MPI_Aint{sizeof(int)};
    MPI_Accumulate(large.data(), count, MPI_INT, next, 0, count, MPI_INT, MPI_REPLACE, window);
    MPI_Fetch_and_op(&small, &seen, MPI_INT, next, last, MPI_REPLACE, window);
  });
  EXPECT_EQ(seen, 7);
  EXPECT_EQ(values_of<int>(window.read()).back(), 9);
}

TEST_F(Atomics, ACounterGivesEachNumberOnce) {
  constexpr int each = 30;
  const Window window(Memory::device, Bytes(2 * sizeof(long)));
  const Array one(Memory::device, bytes_of(std::vector{1L}));
  const Array taken(Memory::device, Bytes(each * sizeof(long)));
  const Array swap(Memory::device, bytes_of(std::vector{rank + 1L, 0L, -1L}));
  window.during(Epoch::lock_all, [&] {
    for (std::size_t i = 0; i < each; ++i)
      MPI_Fetch_and_op(one.data(), taken.data() + i * sizeof(long), MPI_LONG, 0, 0, MPI_SUM, window);
    // Open MPI 4's shared-memory transport crashes in a swap on a created window.
    if (ferry::settings().helper_thread)
      MPI_Compare_and_swap(swap.data(), swap.data() + 8, swap.data() + 16, MPI_LONG, 0, 8, window);
  });
  std::vector<long> all(static_cast<std::size_t>(each * ranks));
  std::vector<long> expected(all.size());
  MPI_Allgather(taken.data(), each, MPI_LONG, all.data(), each, MPI_LONG, world);
  std::ranges::sort(all);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(all, expected);

  if (!ferry::settings().helper_thread) return;
  long winner = values_of<long>(window.read())[1];
  MPI_Bcast(&winner, 1, MPI_LONG, 0, world);
  EXPECT_EQ(values_of<long>(swap.read())[2], winner == rank + 1 ? 0 : winner);
  EXPECT_NE(winner, 0);
}

}  // namespace
}  // namespace test
