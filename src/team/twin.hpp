// Private copies of the user's communicators.
#pragma once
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

// The forms of MPI_Neighbor_alltoall.
enum class Form : unsigned { even, v, w };
constexpr unsigned bit_of(Form form, bool blocking) {
  return 1U << (2 * static_cast<unsigned>(form) + (blocking ? 1 : 0));
}

// On a periodic grid less than three ranks wide, both neighbours are one rank. What is sent to the
// left should then arrive from the right, but MPIs differ, even between forms. This tries each, and
// returns the bits of those that cross over. Collective.
unsigned forms_that_cross(MPI_Comm twin);

}  // namespace ferry::team
