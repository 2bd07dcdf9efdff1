#pragma once
#include <cstdint>
#include <vector>

#ifdef __CUDACC__
#define ON_HOST_AND_GPU __host__ __device__
#else
#define ON_HOST_AND_GPU
#endif

// Whole numbers, so that the comparison is exact.
using Cell = std::uint64_t;

// Each neighbour has a weight of its own, so one in the wrong place changes the result.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Neighbour>
ON_HOST_AND_GPU Cell stencil(const Neighbour& neighbour) {
  Cell sum = 0;
  for (int code = 0; code < 27; ++code)
    sum += static_cast<Cell>(2 * code + 1) * neighbour(code / 9 - 1, code / 3 % 3 - 1, code % 3 - 1);
  return sum;
}

// A cube of cells inside one layer of ghosts, on the rank's GPU.
class GpuGrid {
 public:
  GpuGrid(int rank, int edge, const std::vector<Cell>& cells);
  GpuGrid(const GpuGrid&) = delete;
  GpuGrid& operator=(const GpuGrid&) = delete;
  ~GpuGrid();

  Cell* data() const { return now_; }
  // Only queues the step. The next MPI call on the array follows it, as cudaMemcpy would.
  void step();
  std::vector<Cell> to_host() const;

 private:
  int edge_;
  std::size_t count_;
  Cell* now_ = nullptr;
  Cell* next_ = nullptr;
};
