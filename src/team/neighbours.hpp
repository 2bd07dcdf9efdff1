#pragma once
#include <array>
#include <vector>

#include "datatype/host_mpi.hpp"

namespace ferry::team {

// This rank's, in the order of a neighbourhood collective's blocks. Some may be MPI_PROC_NULL.
struct Neighbours {
  Neighbours() = default;
  explicit Neighbours(MPI_Comm comm);
  // Whether a rank is a neighbour twice over, as on a periodic grid less than three ranks wide.
  bool repeat() const;

  int topology = MPI_UNDEFINED;
  std::vector<int> sources, destinations;
};

// Which of several blocks for one neighbour lands where. MPIs differ in that, from the standard and
// even between the forms of a call, and a program must get what it would with host buffers.
class NeighbourOrder {
 public:
  explicit NeighbourOrder(bool any_repeats = false) : any_repeats_(any_repeats) {}

  // Collective. Tries the form on the twin, unless there is no need. It is left until the user
  // calls that form, since programs get away with graphs on which no collective would end.
  // For a non-blocking form it returns a request to complete, which may be null.
  MPI_Request learn(MPI_Comm twin, const Neighbours& neighbours, bool counts_vary, bool blocking);

  // The same at both ends of a move.
  int label(int block, bool incoming, bool counts_vary, bool blocking) const;

 private:
  static std::size_t place_of(bool counts_vary, bool blocking) {
    return (counts_vary ? 2U : 0U) + (blocking ? 1U : 0U);
  }
  bool any_repeats_;
  std::vector<int> numbers_, ones_;
  // The number that each block's sender has for it.
  std::array<std::vector<int>, 4> sent_as_;
};

}  // namespace ferry::team
