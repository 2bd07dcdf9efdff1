#include "ferry/tiles.hpp"

#include "harness/world.hpp"

namespace test {
namespace {

using ferry::tiles::Index;
using ferry::tiles::Place;
using ferry::tiles::State;
using TileMatrix = ferry::tiles::Matrix<int>;

int value_at(Index row, Index column) { return static_cast<int>(1000 * row + column); }

void expect_values(TileMatrix& matrix, Index i, Index j, Index rows_each, Index columns_each) {
  const auto tile = matrix.get_for_reading(i, j, Place::host);
  int wrong = 0;
  for (Index column = 0; column < tile.columns; ++column) {
    for (Index row = 0; row < tile.rows; ++row)
      wrong += tile(row, column) != value_at(i * rows_each + row, j * columns_each + column) ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0) << "tile " << i << ", " << j;
}

// Tiles of 40 x 30 in a matrix of 170 x 70, whose rows of tiles the ranks take in turn.
TEST(Tiles, RaggedTilesOfAUsersArrayReachEveryRankOfASet) {
  constexpr Index stride = 205;
  std::vector<int> local(stride * 70, -1);
  for (Index row = 0; row < 170; ++row) {
    for (Index column = 0; row / 40 % ranks == rank && column < 70; ++column)
      local[static_cast<std::size_t>(row / 40 / ranks * 40 + row % 40 + column * stride)] =
          value_at(row, column);
  }
  for (const Memory memory : {Memory::device, Memory::host}) {
    const Array array(memory, bytes_of(local));
    TileMatrix matrix({170, 70}, {40, 30}, {ranks, 1}, world, reinterpret_cast<int*>(array.data()), stride);
    EXPECT_EQ(matrix.size_of(4, 2).rows, 10);
    std::set<int> set;
    for (int member = 1; member < ranks; ++member) set.insert(member);
    for (Index i = 0; i < 5; ++i) {
      const Index j = (i + 1) % 3;
      matrix.broadcast(i, j, set, Place::device);
      EXPECT_EQ(matrix.exists(i, j, Place::device),
                matrix.is_local(i, j) ? memory == Memory::device : rank > 0);
      EXPECT_EQ(matrix.exists(i, j, Place::host), matrix.is_local(i, j) && memory == Memory::host);
      if (rank > 0 || matrix.is_local(i, j)) expect_values(matrix, i, j, 40, 30);
      matrix.release_received();
      EXPECT_EQ(matrix.exists(i, j, Place::host), matrix.is_local(i, j));
    }
    matrix.get_for_writing(rank, 1, on_gpu(memory) ? Place::host : Place::device);
    matrix.release(rank, 1);
    EXPECT_TRUE(same(array.read(), bytes_of(local)));
  }
}

TEST(Tiles, CopiesAreModifiedSharedOrInvalid) {
  TileMatrix matrix({8L * ranks, 8}, {8, 8}, {ranks, 1}, world, Place::device);
  const auto states = [&] {
    return std::pair(matrix.state(rank, 0, Place::host), matrix.state(rank, 0, Place::device));
  };
  EXPECT_EQ(matrix.get_for_reading(rank, 0, Place::host)(7, 7), 0);
  EXPECT_EQ(states(), std::pair(State::shared, State::shared));
  matrix.get_for_writing(rank, 0, Place::host)(7, 7) = 5;
  EXPECT_EQ(states(), std::pair(State::modified, State::invalid));
  matrix.hold(rank, 0, Place::host);
  matrix.release(rank, 0);
  EXPECT_EQ(states(), std::pair(State::shared, State::shared));
  matrix.hold(rank, 0, Place::host, false);
  matrix.release(rank, 0);
  EXPECT_FALSE(matrix.exists(rank, 0, Place::host));
  EXPECT_EQ(matrix.get_for_reading(rank, 0, Place::host)(7, 7), 5);
}

TEST(Tiles, TransfersMayBeStartedInAnyOrder) {
  if (ranks == 1) GTEST_SKIP() << "needs a second rank";
  TileMatrix matrix({64L * ranks, 128}, {64, 64}, {ranks, 1}, world, Place::device);
  std::vector<ferry::tiles::Request> requests;
  for (const Index j : {0, 1}) {
    matrix.get_for_writing(rank, j, Place::host)(1, 1) = value_at(rank, j);
    requests.push_back(matrix.isend(rank, j, next));
    requests.push_back(matrix.ireceive(previous, 1 - j, previous, Place::device));
  }
  EXPECT_THROW(matrix.get_for_reading(previous, 0, Place::host), ferry::tiles::Error);
  EXPECT_THROW(matrix.get_for_writing(rank, 0, Place::host), ferry::tiles::Error);
  EXPECT_THROW(matrix.release_received(), ferry::tiles::Error);
  for (auto& request : requests) request.wait();
  EXPECT_EQ(matrix.state(previous, 0, Place::device), State::modified);
  for (const Index j : {0, 1})
    EXPECT_EQ(matrix.get_for_reading(previous, j, Place::host)(1, 1), value_at(previous, j));
}

// The standard promises 32768 tags, and this matrix has twice as many tiles in each row.
TEST(Tiles, FarApartTilesOfALargeMatrixAreNotConfused) {
  if (ranks == 1) GTEST_SKIP() << "needs a second rank";
  constexpr Index far = 32768;
  TileMatrix matrix({ranks, 2 * far}, {1, 1}, {ranks, 1}, world, Place::host);
  std::vector<ferry::tiles::Request> requests;
  for (const Index j : {Index{0}, far}) {
    matrix.get_for_writing(rank, j, Place::host)(0, 0) = value_at(rank, j);
    requests.push_back(matrix.isend(rank, j, next));
    requests.push_back(matrix.ireceive(previous, far - j, previous, Place::device));
  }
  for (auto& request : requests) request.wait();
  for (const Index j : {Index{0}, far}) expect_values(matrix, previous, j, 1, 1);
}

TEST(Tiles, MisuseThrows) {
  using ferry::tiles::Error;
  int word = 0;
  EXPECT_THROW(TileMatrix({4, 4}, {0, 2}, {1, 1}, world, Place::host), Error);
  EXPECT_THROW(TileMatrix({4, 4}, {2, 2}, {ranks, 2}, world, Place::host), Error);
  EXPECT_THROW(TileMatrix({2L * ranks, 1}, {2, 1}, {ranks, 1}, world, &word, 1), Error);
  TileMatrix matrix({2L * ranks, 2}, {2, 2}, {ranks, 1}, world, Place::host);
  EXPECT_THROW(matrix.owner(ranks, 0), Error);
  EXPECT_THROW(matrix.state(rank, 0, Place::device), Error);
  EXPECT_THROW(matrix.send(rank, 0, rank), Error);
  EXPECT_THROW(matrix.send(rank, 0, ranks), Error);
  if (ranks == 1) return;
  EXPECT_THROW(matrix.get_for_reading(next, 0, Place::host), Error);
}

}  // namespace
}  // namespace test
