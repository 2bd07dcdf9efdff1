// Conjugate gradients for Poisson's equation on a square grid, whose rows are split over the ranks. One
// iteration, with its halo exchange and two reductions, is captured as a graph. The loop only launches that,
// and now and then looks at the residual. At the end the host works out the true residual, and checks it.
//
//   mpiexec -n 4 build/examples/cg-openmpi [CELLS_PER_EDGE]
#include <ferry/ferry.h>
#include <mpi.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <vector>

#include "slab.hpp"

namespace {

constexpr double tolerance = 1e-8;
constexpr int iterations_per_look = 20;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

template <class T>
auto to_gpu(const std::vector<T>& values) {
  void* copy = nullptr;
  check(cudaMalloc(&copy, values.size() * sizeof(T)));
  check(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  return std::unique_ptr<T, cudaError_t (*)(void*)>(static_cast<T*>(copy), cudaFree);
}

// This rank's rows, and the ranks that have those next to them. Beyond the grid, the solution is zero.
struct Part {
  Part(int rank, int ranks, int edge)
      : first_row(edge * rank / ranks),
        rows(edge * (rank + 1) / ranks - first_row),
        columns(edge),
        above(rank > 0 ? rank - 1 : MPI_PROC_NULL),
        below(rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL) {}

  std::size_t row_cells() const { return static_cast<std::size_t>(columns); }
  std::size_t cells() const { return static_cast<std::size_t>(rows) * row_cells(); }

  int first_row, rows, columns, above, below;
};

std::vector<double> right_hand_side(const Part& part) {
  std::vector<double> b(part.cells());
  const std::size_t first = static_cast<std::size_t>(part.first_row) * part.row_cells();
  for (std::size_t cell = 0; cell < b.size(); ++cell)
    b[cell] = 1 + std::sin(static_cast<double>(first + cell));
  return b;
}

std::vector<double> with_ghost_rows(const Part& part, std::vector<double> values) {
  values.insert(values.begin(), part.row_cells(), 0);
  values.insert(values.end(), part.row_cells(), 0);
  return values;
}

double squared_norm(const std::vector<double>& values) {
  double sum = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

// Fills the ghost rows on either side of the rows at `first`, on the GPU or the host.
void exchange_halo(const Part& part, double* first) {
  double* const end = first + part.cells();
  const int count = part.columns;
  std::array<MPI_Request, 4> requests{};
  MPI_Irecv(first - count, count, MPI_DOUBLE, part.above, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(end, count, MPI_DOUBLE, part.below, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(first, count, MPI_DOUBLE, part.above, 0, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(end - count, count, MPI_DOUBLE, part.below, 0, MPI_COMM_WORLD, &requests[3]);
  MPI_Waitall(4, requests.data(), MPI_STATUSES_IGNORE);
}

// The MPI calls are matched here, once. Each launch of the graph moves their data again.
cudaGraphExec_t capture_iteration(const Part& part, const Slab& slab, cudaStream_t stream) {
  const ferry::EnqueueOn enqueueing(stream);
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  exchange_halo(part, slab.p);
  apply_matrix(slab, stream);
  MPI_Allreduce(MPI_IN_PLACE, &slab.dots->pq, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  update_solution(slab, stream);
  MPI_Allreduce(MPI_IN_PLACE, &slab.dots->next_rr, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  update_direction(slab, stream);
  check(cudaGetLastError());

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t iteration = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&iteration, graph, 0));
  check(cudaGraphDestroy(graph));
  return iteration;
}

struct Solution {
  std::vector<double> x;
  int iterations = 0;
  double seconds = 0;
};

Solution solve(const Part& part, const std::vector<double>& b) {
  const double bb = squared_norm(b);
  Solution solution{std::vector<double>(b.size())};
  const auto x = to_gpu(solution.x), r = to_gpu(b), p = to_gpu(with_ghost_rows(part, b)), q = to_gpu(b);
  const auto dots = to_gpu(std::vector{Dots{bb, 0, 0}});
  const Slab slab{part.rows, part.columns, x.get(), r.get(), p.get() + part.columns, q.get(), dots.get()};
  check(cudaDeviceSynchronize());

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  cudaGraphExec_t iteration = capture_iteration(part, slab, stream);
  const double started = MPI_Wtime();
  // Every rank has the same sum, so all stop together.
  for (double rr = bb; rr > tolerance * tolerance * bb && solution.iterations < 10 * part.columns;) {
    for (int i = 0; i < iterations_per_look; ++i) check(cudaGraphLaunch(iteration, stream));
    solution.iterations += iterations_per_look;
    check(cudaMemcpyAsync(&rr, &slab.dots->rr, sizeof rr, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
  }
  solution.seconds = MPI_Wtime() - started;

  check(cudaMemcpy(solution.x.data(), slab.x, b.size() * sizeof(double), cudaMemcpyDefault));
  check(cudaGraphExecDestroy(iteration));
  check(cudaStreamDestroy(stream));
  return solution;
}

// |b - A x| / |b|, on the host.
double relative_residual(const Part& part, const std::vector<double>& b,
                         const std::vector<double>& solution) {
  std::vector<double> padded = with_ghost_rows(part, solution);
  exchange_halo(part, padded.data() + part.columns);
  std::vector<double> residual(b.size());
  for (std::size_t cell = 0; cell < b.size(); ++cell) {
    const double* const x = &padded[part.row_cells() + cell];
    const std::size_t column = cell % part.row_cells();
    const double beside = (column > 0 ? x[-1] : 0) + (column + 1 < part.row_cells() ? x[1] : 0);
    residual[cell] = b[cell] - (4 * *x - beside - x[-part.columns] - x[part.columns]);
  }
  return std::sqrt(squared_norm(residual) / squared_norm(b));
}

bool run(int rank, int ranks, int edge) {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));
  const Part part(rank, ranks, edge);
  const std::vector<double> b = right_hand_side(part);
  const Solution solution = solve(part, b);
  const double residual = relative_residual(part, b, solution.x);
  const bool right = residual < 10 * tolerance;
  if (rank == 0)
    std::printf("%d ranks, %d iterations, %.0f us each, residual %.1e: %s\n", ranks, solution.iterations,
                solution.seconds / solution.iterations * 1e6, residual, right ? "right" : "WRONG");
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int edge = argc > 1 ? std::atoi(argv[1]) : 128;
  const bool usable = argc <= 2 && edge >= ranks && edge <= 4096;
  if (!usable && rank == 0)
    std::fputs("usage: cg [CELLS_PER_EDGE, from the number of ranks to 4096]\n", stderr);
  const int status = !usable ? 2 : run(rank, ranks, edge) ? 0 : 1;
  MPI_Finalize();
  return status;
}
