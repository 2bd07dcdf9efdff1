#include "slab.hpp"

namespace {

constexpr int block_threads = 256;

int blocks_for(const Slab& slab) { return (slab.rows * slab.columns + block_threads - 1) / block_threads; }

__device__ int own_cell() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

// Every thread of the warp must call it.
__device__ void add_to(double* sum, double term) {
  for (int distance = warpSize / 2; distance > 0; distance /= 2)
    term += __shfl_down_sync(~0U, term, distance);
  if (threadIdx.x % warpSize == 0) atomicAdd(sum, term);
}

// Iterations may go on after the residual has reached zero.
__device__ double ratio(double above, double below) { return below > 0 ? above / below : 0; }

__global__ void apply_matrix_kernel(Slab slab) {
  const int cell = own_cell();
  double pq = 0;
  if (cell < slab.rows * slab.columns) {
    const double* const p = slab.p + cell;
    const int column = cell % slab.columns;
    const double beside = (column > 0 ? p[-1] : 0) + (column + 1 < slab.columns ? p[1] : 0);
    slab.q[cell] = 4 * *p - beside - p[-slab.columns] - p[slab.columns];
    pq = *p * slab.q[cell];
  }
  add_to(&slab.dots->pq, pq);
}

__global__ void update_solution_kernel(Slab slab) {
  const int cell = own_cell();
  double rr = 0;
  if (cell < slab.rows * slab.columns) {
    const double alpha = ratio(slab.dots->rr, slab.dots->pq);
    slab.x[cell] += alpha * slab.p[cell];
    slab.r[cell] -= alpha * slab.q[cell];
    rr = slab.r[cell] * slab.r[cell];
  }
  add_to(&slab.dots->next_rr, rr);
}

__global__ void update_direction_kernel(Slab slab) {
  const int cell = own_cell();
  if (cell < slab.rows * slab.columns)
    slab.p[cell] = slab.r[cell] + ratio(slab.dots->next_rr, slab.dots->rr) * slab.p[cell];
}

__global__ void shift_dots_kernel(Dots* dots) { *dots = {dots->next_rr, 0, 0}; }

}  // namespace

void apply_matrix(const Slab& slab, cudaStream_t stream) {
  apply_matrix_kernel<<<blocks_for(slab), block_threads, 0, stream>>>(slab);
}

void update_solution(const Slab& slab, cudaStream_t stream) {
  update_solution_kernel<<<blocks_for(slab), block_threads, 0, stream>>>(slab);
}

void update_direction(const Slab& slab, cudaStream_t stream) {
  update_direction_kernel<<<blocks_for(slab), block_threads, 0, stream>>>(slab);
  shift_dots_kernel<<<1, 1, 0, stream>>>(slab.dots);
}
