// One rank's rows of the grid, and the kernels of a conjugate-gradient iteration on them.
#pragma once
#include <cuda_runtime_api.h>

// Dot products, which stay on the GPU. A kernel adds this rank's part to the last two.
struct Dots {
  double rr;
  double pq;
  double next_rr;
};

// All its pointers are to GPU memory. The direction `p` has a ghost row before its first and after its last.
struct Slab {
  int rows, columns;
  double *x, *r, *p, *q;
  Dots* dots;
};

// q = A p, and this rank's part of p . q.
void apply_matrix(const Slab& slab, cudaStream_t stream);
// Moves x along p, and gives the new r and this rank's part of r . r.
void update_solution(const Slab& slab, cudaStream_t stream);
// Gives the new p, and readies the dot products for the next iteration.
void update_direction(const Slab& slab, cudaStream_t stream);
