// Each rank has a cube of doubles, with one layer of ghost cells, in a periodic grid of ranks. The axes
// are exchanged in turn, so edges and corners are filled too. A size is a face without its ghosts.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "workload.hpp"

namespace ferry::bench {
namespace {

constexpr std::size_t axes = 3, cell_bytes = sizeof(double);
using Triple = std::array<std::size_t, axes>;

// As near a cube as it can be. Axis 0, whose faces are the most scattered, is split first.
Triple grid_of_ranks(std::size_t ranks) {
  Triple best{ranks, 1, 1};
  for (std::size_t z = 1; z * z * z <= ranks; ++z) {
    for (std::size_t y = z; y * y * z <= ranks; ++y) {
      if (ranks % (y * z) == 0 && ranks / (y * z) < best[0]) best = {ranks / (y * z), y, z};
    }
  }
  return best;
}

class Cube {
 public:
  explicit Cube(const Task& task)
      : edge_(static_cast<std::size_t>(std::lround(std::sqrt(task.bytes / cell_bytes)))),
        grid_(grid_of_ranks(static_cast<std::size_t>(task.ranks))) {
    const auto rank = static_cast<std::size_t>(task.rank);
    place_ = {rank % grid_[0], rank / grid_[0] % grid_[1], rank / grid_[0] / grid_[1]};
  }

  std::size_t edge() const { return edge_; }
  std::size_t side() const { return edge_ + 2; }
  std::size_t plane_bytes() const { return side() * side() * cell_bytes; }

  Region plane(std::size_t axis, std::size_t index) const {
    const std::size_t width = Triple{cell_bytes, side() * cell_bytes, plane_bytes()}[axis];
    return {index * width, width, plane_bytes() / width, width * side()};
  }

  int neighbour(std::size_t axis, bool above) const {
    Triple place = place_;
    place[axis] = (place[axis] + (above ? 1 : grid_[axis] - 1)) % grid_[axis];
    return static_cast<int>((place[2] * grid_[1] + place[1]) * grid_[0] + place[0]);
  }

  // Where each index along an axis, ghosts included, lies in the whole grid.
  std::vector<std::size_t> coordinates(std::size_t axis) const {
    const std::size_t length = grid_[axis] * edge_;
    std::vector<std::size_t> all(side());
    for (std::size_t i = 0; i < side(); ++i) all[i] = (place_[axis] * edge_ + i + length - 1) % length;
    return all;
  }

 private:
  std::size_t edge_;
  Triple grid_, place_{};
};

Footprint halo_footprint(const Task& task) {
  const Cube cube(task);
  return {0, cube.side() * cube.plane_bytes(), 4 * cube.plane_bytes()};
}

Bytes filled_cube(const Cube& cube, std::uint64_t seed) {
  Bytes cells(cube.side() * cube.plane_bytes());
  std::byte* next = cells.data();
  const auto xs = cube.coordinates(0), ys = cube.coordinates(1);
  for (const std::size_t z : cube.coordinates(2)) {
    for (const std::size_t y : ys) {
      const std::uint64_t row = pattern_word(pattern_word(seed, z), y);
      for (const std::size_t x : xs) {
        const std::uint64_t cell = pattern_word(row, x);
        std::memcpy(next, &cell, cell_bytes);
        next += cell_bytes;
      }
    }
  }
  return cells;
}

Contents halo_contents(const Task& task, std::uint64_t seed) {
  const Cube cube(task);
  Contents contents{{}, filled_cube(cube, seed)};
  for (std::size_t z = 1; z <= cube.edge(); ++z) {
    for (std::size_t y = 1; y <= cube.edge(); ++y) {
      const std::size_t row = ((z * cube.side() + y) * cube.side() + 1) * cell_bytes;
      std::memcpy(&contents.out_before[row], &contents.out_after[row], cube.edge() * cell_bytes);
    }
  }
  return contents;
}

class Halo final : public Workload {
 public:
  Halo(const Task& task, const Carrier& carrier) : mpi_(carrier.mpi) {
    const Cube cube(task);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      const auto plane = [&](std::size_t index, std::size_t slot) {
        std::byte* const pinned = carrier.pinned_out;
        return Piece(mpi_, carrier.out, cube.plane(axis, index),
                     pinned == nullptr ? nullptr : pinned + slot * cube.plane_bytes());
      };
      axes_.push_back({{cube.neighbour(axis, false), cube.neighbour(axis, true)},
                       {plane(1, 0), plane(cube.edge(), 1)},
                       {plane(0, 2), plane(cube.edge() + 1, 3)}});
    }
  }

  // A message's tag is the side that it leaves by.
  void step() override {
    for (const Axis& axis : axes_) {
      for (const unsigned side : {0U, 1U})
        mpi_.start_receive(axis.ghosts[side].message(), axis.neighbours[side], static_cast<int>(1 - side));
      for (const unsigned side : {0U, 1U}) {
        axis.faces[side].download();
        mpi_.start_send(axis.faces[side].message(), axis.neighbours[side], static_cast<int>(side));
      }
      mpi_.wait_for_all();
      upload_all(axis.ghosts);
    }
  }

 private:
  // The lower side comes first.
  struct Axis {
    std::array<int, 2> neighbours;
    std::array<Piece, 2> faces, ghosts;
  };

  Mpi& mpi_;
  std::vector<Axis> axes_;
};

}  // namespace

Recipe halo_recipe() { return {halo_footprint, halo_contents, make_workload<Halo>}; }

}  // namespace ferry::bench
