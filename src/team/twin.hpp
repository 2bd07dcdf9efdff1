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

}  // namespace ferry::team
