// Built as plain C++, this steps on the host instead, so that the example runs on the simulator.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "gpu_grid.hpp"

namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  std::abort();
}

ON_HOST_AND_GPU void step_cell(const Cell* now, Cell* next, long edge, long index) {
  const long row = edge + 2;
  const long at = ((index / edge / edge + 1) * row + index / edge % edge + 1) * row + index % edge + 1;
  next[at] = stencil([&](int x, int y, int z) { return now[at + (x * row + y) * row + z]; });
}

#ifdef __CUDACC__
__global__ void step_kernel(const Cell* now, Cell* next, long edge) {
  const long index = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < edge * edge * edge) step_cell(now, next, edge, index);
}
#endif

}  // namespace

GpuGrid::GpuGrid(int rank, int edge, const std::vector<Cell>& cells) : edge_(edge), count_(cells.size()) {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));
  for (Cell** array : {&now_, &next_})
    check(cudaMalloc(reinterpret_cast<void**>(array), count_ * sizeof(Cell)));
  check(cudaMemcpy(now_, cells.data(), count_ * sizeof(Cell), cudaMemcpyDefault));
}

GpuGrid::~GpuGrid() {
  for (Cell* array : {now_, next_}) cudaFree(array);
}

void GpuGrid::step() {
  const int cells = edge_ * edge_ * edge_;
#ifdef __CUDACC__
  step_kernel<<<(cells + 255) / 256, 256>>>(now_, next_, edge_);
  check(cudaGetLastError());
  check(cudaStreamSynchronize(nullptr));  // which other MPIs need
#else
  const std::vector<Cell> now = to_host();
  std::vector<Cell> next(count_);
  for (int index = 0; index < cells; ++index) step_cell(now.data(), next.data(), edge_, index);
  check(cudaMemcpy(next_, next.data(), count_ * sizeof(Cell), cudaMemcpyDefault));
#endif
  std::swap(now_, next_);
}

std::vector<Cell> GpuGrid::to_host() const {
  std::vector<Cell> cells(count_);
  check(cudaMemcpy(cells.data(), now_, count_ * sizeof(Cell), cudaMemcpyDefault));
  return cells;
}
