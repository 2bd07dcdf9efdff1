// Private copies of the user's communicators.
#pragma once
#include <array>
#include <vector>

#include "datatype/host_mpi.hpp"

namespace ferry::team {

class OwnedComm {
 public:
  OwnedComm() = default;
  // Errors on it are returned from here on.
  explicit OwnedComm(MPI_Comm comm);
  OwnedComm(OwnedComm&& other) noexcept : comm_(std::exchange(other.comm_, MPI_COMM_NULL)) {}
  OwnedComm& operator=(OwnedComm&& other) noexcept {
    std::swap(comm_, other.comm_);
    return *this;
  }
  ~OwnedComm();
  MPI_Comm get() const { return comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

// Collective. It has the groups and topology of `comm`. MPI_Comm_dup would also run the callbacks
// of the user's attributes.
OwnedComm twin_of(MPI_Comm comm);

// Which of its sender's blocks each block of an MPI_Neighbor_alltoall on a grid receives. What is
// sent to the left should arrive from the right. But on a periodic grid less than three ranks wide,
// several neighbours are one rank, and MPIs differ, even between the forms of the call.
class GridOrder {
 public:
  enum class Form { even, v, w };

  GridOrder() = default;
  // Collective. On such a grid it tries each form.
  explicit GridOrder(MPI_Comm twin);
  int sent_as(int block, Form form, bool blocking) const;

 private:
  static std::size_t place_of(Form form, bool blocking) {
    return 2 * static_cast<std::size_t>(form) + (blocking ? 1 : 0);
  }
  std::array<std::vector<int>, 6> found_;
};

}  // namespace ferry::team
