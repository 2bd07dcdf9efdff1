// C = A B on any number of ranks, with cuBLAS, in tiles that stay on the GPUs. Usage: summa [N [TILE]]
#include <cublas_v2.h>

#include <cstdio>

#include "ferry/tiles.hpp"

using ferry::tiles::Index;
using ferry::tiles::Place;
using ferry::tiles::Size;
using Matrix = ferry::tiles::Matrix<double>;

namespace {

// Small whole numbers, so that the product is exact.
double a_at(Index row, Index column) { return static_cast<double>((3 * row + column * column) % 7 - 3); }
double b_at(Index row, Index column) { return static_cast<double>((row * column + column) % 5 - 2); }

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

template <class Visit>
void for_each_local_tile(const Matrix& matrix, const Visit& visit) {
  for (Index j = 0; j < matrix.tiles().columns; ++j) {
    for (Index i = 0; i < matrix.tiles().rows; ++i) {
      if (matrix.is_local(i, j)) visit(i, j);
    }
  }
}

// `visit` gets each element, and its row and column in the whole matrix.
template <class Visit>
void for_each_local_element(Matrix& matrix, Index width, const Visit& visit) {
  for_each_local_tile(matrix, [&](Index i, Index j) {
    const auto tile = matrix.get_for_writing(i, j, Place::host);
    for (Index column = 0; column < tile.columns; ++column) {
      for (Index row = 0; row < tile.rows; ++row)
        visit(tile(row, column), i * width + row, j * width + column);
    }
    matrix.release(i, j);
  });
}

// Each step sends a column of A along the grid's rows, and a row of B down its columns.
void multiply(Matrix& a, Matrix& b, Matrix& c) {
  const Index count = c.tiles().rows;
  const double one = 1;
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  for (Index k = 0; k < count; ++k) {
    for (Index i = 0; i < count; ++i) {
      std::set<int> in_row;
      std::set<int> in_column;
      for (Index j = 0; j < count; ++j) {
        in_row.insert(c.owner(i, j));
        in_column.insert(c.owner(j, i));
      }
      a.broadcast(i, k, in_row, Place::device);
      b.broadcast(k, i, in_column, Place::device);
    }
    for_each_local_tile(c, [&](Index i, Index j) {
      const auto left = a.get_for_reading(i, k, Place::device);
      const auto right = b.get_for_reading(k, j, Place::device);
      const auto sum = c.get_for_writing(i, j, Place::device);
      check(cublasDgemm_64(blas, CUBLAS_OP_N, CUBLAS_OP_N, sum.rows, sum.columns, left.columns, &one,
                           left.data, left.stride, right.data, right.stride, &one, sum.data, sum.stride));
    });
    // The next receive into their memory waits for these kernels, which are on the default stream.
    a.release_received();
    b.release_received();
  }
  check(cublasDestroy(blas));
}

long count_wrong(Index n, Index width, Size grid) {
  const auto make = [&] { return Matrix({n, n}, {width, width}, grid, MPI_COMM_WORLD, Place::device); };
  Matrix a = make();
  Matrix b = make();
  Matrix c = make();
  for_each_local_element(a, width, [](double& value, Index row, Index column) { value = a_at(row, column); });
  for_each_local_element(b, width, [](double& value, Index row, Index column) { value = b_at(row, column); });
  multiply(a, b, c);
  long wrong = 0;
  for_each_local_element(c, width, [&](double value, Index row, Index column) {
    for (Index k = 0; k < n; ++k) value -= a_at(row, k) * b_at(k, column);
    wrong += value != 0 ? 1 : 0;
  });
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return wrong;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  int gpus = 1;
  std::array<int, 2> grid{};
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, grid.data());
  cudaGetDeviceCount(&gpus);
  cudaSetDevice(rank % std::max(gpus, 1));
  const Index n = argc > 1 ? std::stol(argv[1]) : 600;
  const long wrong = count_wrong(n, argc > 2 ? std::stol(argv[2]) : 128, {grid[0], grid[1]});
  if (rank == 0)
    std::printf("The product of order %ld on a %d x %d grid has %ld wrong elements.\n", n, grid[0], grid[1],
                wrong);
  MPI_Finalize();
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
