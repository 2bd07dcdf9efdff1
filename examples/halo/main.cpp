// A 27-point stencil on a periodic 3-D grid, split over the ranks. Each step sends all 26 faces,
// edges and corners straight from the GPU array as subarray types: there is no pack kernel. At the
// end each rank repeats the whole computation alone, on the host, and compares.
//
//   mpiexec -n 4 ferry run build/examples/halo-openmpi [CELLS_PER_EDGE [STEPS [rows]]]
//
// With `rows`, each neighbour gets only one contiguous row, to time plain messages between kernels.
// The check is then that the same exchange on the host changes nothing.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "gpu_grid.hpp"

namespace {

using Triple = std::array<int, 3>;

// Some cells of the array, as MPI's calls take them.
struct Box {
  int first, count;
  MPI_Datatype type;
};

Box whole_box(const Triple& within, const Triple& size, const Triple& start) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray(3, within.data(), size.data(), start.data(), MPI_ORDER_C, MPI_UINT64_T, &type);
  MPI_Type_commit(&type);
  return {0, 1, type};
}

Box first_row(const Triple& within, const Triple& size, const Triple& start) {
  return {(start[0] * within[1] + start[1]) * within[2] + start[2], size[2], MPI_UINT64_T};
}

// The exchange of one rank's ghost layer.
class Halo {
 public:
  Halo(MPI_Comm grid, const Triple& place, int edge, bool rows) : grid_(grid) {
    const auto box = rows ? first_row : whole_box;
    const Triple padded{edge + 2, edge + 2, edge + 2};
    for (int code = 0; code < 27; ++code) {
      const Triple step{code / 9 - 1, code / 3 % 3 - 1, code % 3 - 1};
      if (step == Triple{}) continue;
      Triple size{}, sent{}, ghost{}, to{}, from{};
      for (std::size_t d = 0; d < 3; ++d) {
        size[d] = step[d] == 0 ? edge : 1;
        sent[d] = step[d] == 1 ? edge : 1;
        ghost[d] = step[d] == -1 ? edge + 1 : 1 - step[d];
        to[d] = place[d] + step[d];
        from[d] = place[d] - step[d];
      }
      Link& link = links_.emplace_back(Link{box(padded, size, sent), box(padded, size, ghost)});
      MPI_Cart_rank(grid, to.data(), &link.to);
      MPI_Cart_rank(grid, from.data(), &link.from);
    }
  }
  Halo(const Halo&) = delete;
  Halo& operator=(const Halo&) = delete;
  ~Halo() {
    for (Link& link : links_) {
      for (Box* box : {&link.sent, &link.ghost}) {
        if (box->type != MPI_UINT64_T) MPI_Type_free(&box->type);
      }
    }
  }

  void exchange(Cell* cells) const {
    std::array<MPI_Request, 52> requests{};
    for (std::size_t i = 0; i < 26; ++i) {
      const Box& box = links_[i].ghost;
      MPI_Irecv(cells + box.first, box.count, box.type, links_[i].from, static_cast<int>(i), grid_,
                &requests[i]);
    }
    for (std::size_t i = 0; i < 26; ++i) {
      const Box& box = links_[i].sent;
      MPI_Isend(cells + box.first, box.count, box.type, links_[i].to, static_cast<int>(i), grid_,
                &requests[26 + i]);
    }
    MPI_Waitall(52, requests.data(), MPI_STATUSES_IGNORE);
  }

 private:
  struct Link {
    Box sent, ghost;
    int to = 0, from = 0;
  };
  MPI_Comm grid_;
  std::vector<Link> links_;
};

// The whole grid on one rank, with no MPI.
class Whole {
 public:
  explicit Whole(const Triple& size)
      : size_(size), cells_(static_cast<std::size_t>(size[0]) * static_cast<std::size_t>(size[1] * size[2])) {
    for (std::size_t i = 0; i < cells_.size(); ++i) cells_[i] = i * i + 1;
  }

  Cell at(int x, int y, int z) const {
    const auto wrap = [&](int i, std::size_t d) {
      return static_cast<std::size_t>((i + size_[d]) % size_[d]);
    };
    return cells_[(wrap(x, 0) * static_cast<std::size_t>(size_[1]) + wrap(y, 1)) *
                      static_cast<std::size_t>(size_[2]) +
                  wrap(z, 2)];
  }

  void step() {
    std::vector<Cell> next;
    for (int i = 0; i < size_[0] * size_[1] * size_[2]; ++i) {
      const Triple p{i / size_[2] / size_[1], i / size_[2] % size_[1], i % size_[2]};
      next.push_back(stencil([&](int x, int y, int z) { return at(p[0] + x, p[1] + y, p[2] + z); }));
    }
    cells_ = next;
  }

  // One rank's cells, inside a ghost layer of zeros or of their true values.
  std::vector<Cell> part(const Triple& place, int edge, bool with_ghosts) const {
    std::vector<Cell> cells;
    for (int i = 0; i < (edge + 2) * (edge + 2) * (edge + 2); ++i) {
      const Triple p{i / (edge + 2) / (edge + 2) - 1, i / (edge + 2) % (edge + 2) - 1, i % (edge + 2) - 1};
      const bool ghost = std::ranges::any_of(p, [&](int c) { return c < 0 || c == edge; });
      cells.push_back(ghost && !with_ghosts
                          ? 0
                          : at(place[0] * edge + p[0], place[1] * edge + p[1], place[2] * edge + p[2]));
    }
    return cells;
  }

 private:
  Triple size_;
  std::vector<Cell> cells_;
};

bool run(int edge, int steps, bool rows) {
  constexpr int warm_up = 2;
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  Triple shape{}, place{};
  const Triple periodic{1, 1, 1};
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Dims_create(ranks, 3, shape.data());
  MPI_Cart_create(MPI_COMM_WORLD, 3, shape.data(), periodic.data(), 0, &grid);
  MPI_Cart_coords(grid, rank, 3, place.data());

  Whole whole({shape[0] * edge, shape[1] * edge, shape[2] * edge});
  GpuGrid cells(rank, edge, whole.part(place, edge, false));
  const Halo halo(grid, place, edge, rows);
  halo.exchange(cells.data());
  double seconds = 0;
  for (int step = -warm_up; step < steps; ++step) {
    if (step == 0) seconds = -MPI_Wtime();
    cells.step();
    halo.exchange(cells.data());
  }
  seconds += MPI_Wtime();

  for (int step = -warm_up; !rows && step < steps; ++step) whole.step();
  std::vector<Cell> expected = rows ? cells.to_host() : whole.part(place, edge, true);
  if (rows) halo.exchange(expected.data());
  int right = cells.to_host() == expected ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, grid);
  if (rank == 0)
    std::printf("%d ranks, %d steps, %.0f us a step: %s\n", ranks, steps, seconds / steps * 1e6,
                right != 0 ? "right" : "WRONG");
  MPI_Comm_free(&grid);
  return right != 0;
}

}  // namespace

int main(int argc, char** argv) {
  const int edge = argc > 1 ? std::atoi(argv[1]) : 40;
  const int steps = argc > 2 ? std::atoi(argv[2]) : 5;
  const bool rows = argc > 3 && argv[3] == std::string_view("rows");
  if ((argc > 3 && !rows) || edge < 1 || edge > 512 || steps < 1) {
    std::fputs("usage: halo [CELLS_PER_EDGE, 1 to 512 [STEPS, 1 or more [rows]]]\n", stderr);
    return 2;
  }
  MPI_Init(&argc, &argv);
  const bool right = run(edge, steps, rows);
  MPI_Finalize();
  return right ? 0 : 1;
}
