// What host MPIs do with a message that is longer than its receive.
#pragma once
#include <optional>

#include "compat/host_mpi.hpp"

namespace ferry::compat {

// Open MPI 4 writes the whole of such a message past the end of a contiguous receive.
constexpr bool overruns_receives = FERRY_MAY_BE_OPEN_MPI;

// So a receive into Ferry's own memory ends in a gap and one more byte, and has a power of two, so that a few
// types serve all.
class GuardedBytes {
 public:
  static constexpr std::size_t guard_bytes = 2;
  explicit GuardedBytes(std::size_t least_bytes);

  // The memory that it needs.
  std::size_t room() const { return capacity_ + guard_bytes; }
  int count() const { return raw_ ? raw_->count() : 1; }
  MPI_Datatype type() const { return type_; }

 private:
  std::size_t capacity_;
  std::optional<RawBytes> raw_;
  MPI_Datatype type_;
};

// The same for a short non-blocking receive, which takes two elements of this type, with a gap between them.
// Open MPI unpacks that sooner.
constexpr std::size_t short_element_bytes = 96, short_room = 2 * short_element_bytes + 1;
MPI_Datatype short_element();

// The same for a short blocking receive, one thread at a time: an overrun falls on pages that are otherwise
// never touched, which is quicker than a type with a gap.
void* overrun_area();

// The host MPI's error code for a message that ends inside an element of a type with gaps. It is asked with a
// message to this process on `comm`, which returns its errors.
int try_partial_element(MPI_Comm comm, int tag);

// MPICH 4.0 gives an error found by MPI_Test to MPI_COMM_WORLD's handler, where a blocking receive would
// have used its communicator's. This mutes the former, which the user's other threads would notice.
class WorldMuted : Immovable {
 public:
  static constexpr bool needed = FERRY_MAY_BE_MPICH;

  WorldMuted();
  ~WorldMuted();

 private:
  MPI_Errhandler handler_ = MPI_ERRHANDLER_NULL;
};

}  // namespace ferry::compat
