// On a 2 x 2 grid, a tile goes from rank 1's GPU to rank 0's, and no host copy of it appears.
#include <cstdio>

#include "ferry/tiles.hpp"

using ferry::tiles::Matrix;
using ferry::tiles::Place;

namespace {

bool send_a_tile(int rank) {
  Matrix<double> matrix({128, 128}, {16, 16}, {2, 2}, MPI_COMM_WORLD, Place::device);
  if (rank == 1) {
    matrix.get_for_writing(1, 0, Place::host)(3, 4) = 42;
    matrix.release(1, 0);  // back to its home on the GPU
    matrix.send(1, 0, 0);
  }
  if (rank != 0) return true;
  matrix.receive(1, 0, 1, Place::device);
  const bool on_device = matrix.exists(1, 0, Place::device);
  const bool on_host = matrix.exists(1, 0, Place::host);
  std::printf("Tile (1, 0) on rank 0: device %s, host %s\n", on_device ? "yes" : "no",
              on_host ? "yes" : "no");
  return on_device && !on_host && matrix.get_for_reading(1, 0, Place::host)(3, 4) == 42;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int gpus = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  cudaGetDeviceCount(&gpus);
  cudaSetDevice(rank % std::max(gpus, 1));
  const bool right = send_a_tile(rank);
  MPI_Finalize();
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
