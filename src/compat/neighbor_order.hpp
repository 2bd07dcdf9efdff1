#pragma once
#include <array>
#include <vector>

#include "compat/host_mpi.hpp"

namespace ferry::compat {

// Which of several blocks for one neighbour lands where. Open MPI 4 and MPICH 4 differ in that, from the
// standard and even between the forms of a call, and a program must get what it would with host buffers.
class NeighborOrder {
 public:
  struct Form {
    bool counts_vary, blocking;
  };

  // Collective. Tries the form, unless it has been tried. That is left until the user calls the form, since
  // programs get away with graphs on which no collective would end. Complete the request before `label`.
  MPI_Request& learn(MPI_Comm comm, std::size_t edges, Form form);
  bool has_tried(Form form) const { return !sent_as_.at(index_of(form)).empty(); }
  // Whether that has ended.
  bool knows(Form form);
  // The same at both ends of a block's way.
  int label(int block, bool incoming, Form form) const;

 private:
  static std::size_t index_of(Form form) { return (form.counts_vary ? 2U : 0U) + (form.blocking ? 1U : 0U); }

  std::vector<int> numbers_, ones_;
  std::array<MPI_Request, 4> trials_{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::array<std::vector<int>, 4> sent_as_;  // the number that each block's sender has for it
};

}  // namespace ferry::compat
