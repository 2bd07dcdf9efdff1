// A step of an iterative solver on a ring of ranks: a kernel fills two faces, the neighbours exchange them, a
// second kernel reads the ghosts, and one of its results is summed over the ranks. A size is one face.
//
// The input is two faces of floats. The output is the faces, the ghosts, the results, and that sum.
#include <array>
#include <cstring>

#include "agreement.hpp"
#include "workload.hpp"

namespace ferry::bench {
namespace {

// The lower side comes first.
std::array<int, 2> neighbours_of(int rank, int ranks) {
  return {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
}

void add_on_host(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(float)) {
    float sum = 0, term = 0;
    std::memcpy(&sum, left + at, sizeof sum);
    std::memcpy(&term, right + at, sizeof term);
    sum += term;
    std::memcpy(to + at, &sum, sizeof sum);
  }
}

Bytes sum_of(Bytes left, const Bytes& right) {
  add_on_host(left.data(), left.data(), right.data(), left.size());
  return left;
}

Bytes joined(std::initializer_list<Bytes> parts) {
  Bytes all;
  for (const Bytes& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Footprint step_footprint(const Task& task) { return {2 * task.bytes, 6 * task.bytes + sizeof(float)}; }

Contents step_contents(const Task& task, std::uint64_t seed) {
  const std::size_t floats = task.bytes / sizeof(float);
  const auto input = [&](int rank, std::size_t side, std::size_t count) {
    return summed_floats(seed, rank, rank + 1, side * floats, count);
  };
  const auto ghost = [&](int rank, std::size_t side, std::size_t count) {
    const Bytes theirs = input(neighbours_of(rank, task.ranks)[side], 1 - side, count);
    return sum_of(theirs, theirs);
  };
  Bytes total(sizeof(float));
  for (int rank = 0; rank < task.ranks; ++rank)
    total = sum_of(total, sum_of(ghost(rank, 0, 1), input(rank, 0, 1)));
  const Bytes in = input(task.rank, 0, 2 * floats);
  const Bytes ghosts = joined({ghost(task.rank, 0, floats), ghost(task.rank, 1, floats)});
  return {in, joined({sum_of(in, in), ghosts, sum_of(ghosts, in), total})};
}

class SolverStep final : public Workload {
 public:
  SolverStep(const Task& task, const Carrier& carrier)
      : carrier_(carrier),
        face_bytes_(task.bytes),
        neighbours_(neighbours_of(task.rank, task.ranks)),
        faces_(output_piece(carrier, 0, 2 * face_bytes_)),
        ghosts_(output_piece(carrier, 2 * face_bytes_, 2 * face_bytes_)),
        term_(output_piece(carrier, 4 * face_bytes_, sizeof(float))),
        total_(output_piece(carrier, 6 * face_bytes_, sizeof(float))) {}

  // A message's tag is the side that it leaves by. The stream keeps an upload ahead of the next kernel.
  void step() override {
    std::byte* const out = carrier_.out.data();
    Mpi& mpi = carrier_.mpi;
    compute(out, carrier_.in.data(), faces_);
    for (const unsigned side : {0U, 1U})
      mpi.start_receive(face_of(ghosts_, side), neighbours_[side], static_cast<int>(1 - side));
    for (const unsigned side : {0U, 1U})
      mpi.start_send(face_of(faces_, side), neighbours_[side], static_cast<int>(side));
    mpi.wait_for_all();
    ghosts_.upload();

    compute(out + 4 * face_bytes_, out + 2 * face_bytes_, term_);
    const int one = 1;
    mpi.collective(Operation::allreduce, term_.message().data, total_.message().data, &one);
    total_.upload();
  }

 private:
  Message face_of(const Piece& both, unsigned side) const {
    return {both.message().data + side * face_bytes_, as_count(face_bytes_)};
  }

  // Adds the input to `from`. Like a portable program, it waits for its stream once before `sent` goes to
  // MPI.
  void compute(std::byte* to, const std::byte* from, const Piece& sent) const {
    const Gpu* const gpu = carrier_.out.gpu();
    if (gpu == nullptr) return add_on_host(to, from, carrier_.in.data(), 2 * face_bytes_);
    gpu->add(to, from, carrier_.in.data(), 2 * face_bytes_);
    carrier_.pinned_out != nullptr ? sent.download() : gpu->synchronize();
  }

  Carrier carrier_;
  std::size_t face_bytes_;
  std::array<int, 2> neighbours_;
  Piece faces_, ghosts_, term_, total_;
};

}  // namespace

Recipe step_recipe() { return {step_footprint, step_contents, make_workload<SolverStep>}; }

}  // namespace ferry::bench
