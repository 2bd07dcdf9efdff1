// The MPI that Ferry sits on, with the differences between its versions smoothed over.
#pragma once
#include <mpi.h>

#include <cstddef>

#include "support/numbers.hpp"

// Any MPI may be behind the standard ABI, so there Ferry allows for the quirks of both.
#if defined(OPEN_MPI) || defined(MPI_ABI_VERSION)
#define FERRY_MAY_BE_OPEN_MPI 1
#else
#define FERRY_MAY_BE_OPEN_MPI 0
#endif
#if !defined(OPEN_MPI) || defined(MPI_ABI_VERSION)
#define FERRY_MAY_BE_MPICH 1
#else
#define FERRY_MAY_BE_MPICH 0
#endif

#define FERRY_HAS_MPI_4_1 (MPI_VERSION * 10 + MPI_SUBVERSION >= 41)

// Calls the large-count form of an MPI function where there is one; pass it `native_count`s.
#if MPI_VERSION >= 4
#define FERRY_LARGE(name) name##_c
#else
#define FERRY_LARGE(name) name
#endif

namespace ferry {

#if MPI_VERSION >= 4
using NativeCount = MPI_Count;
#else
using NativeCount = int;
#endif

template <class Count>
NativeCount native_count(Count count) {
  return narrow<NativeCount>(count);
}

// An error that the host MPI has already given to the user's error handler.
struct Raised {
  int code;
};

// For calls on the user's communicators and requests.
inline void pass_on(int code) {
  if (code != MPI_SUCCESS) throw Raised{code};
}

// For calls that Ferry makes for itself.
void check_mpi(int code);

// Whether MPI_COMM_WORLD and MPI_COMM_SELF can be used. A session alone does not bring them.
bool world_is_running();

std::size_t received_bytes(const MPI_Status& status);
void set_received_bytes(MPI_Status& status, std::size_t bytes);
MPI_Status empty_status();

// Owns a datatype that Ferry made, and commits it.
class OwnedType {
 public:
  OwnedType() = default;
  explicit OwnedType(MPI_Datatype type);
  OwnedType(OwnedType&& other) noexcept : type_(std::exchange(other.type_, MPI_DATATYPE_NULL)) {}
  OwnedType& operator=(OwnedType&& other) noexcept {
    std::swap(type_, other.type_);
    return *this;
  }
  ~OwnedType();
  MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

// One element of `bytes` contiguous bytes, however many.
OwnedType type_of_bytes(std::size_t bytes);

// A count and a type for `bytes` raw bytes, however many.
class RawBytes {
 public:
  explicit RawBytes(std::size_t bytes);
  int count() const { return count_; }
  MPI_Datatype type() const { return large_.get() == MPI_DATATYPE_NULL ? MPI_BYTE : large_.get(); }

 private:
  int count_ = 1;
  OwnedType large_;
};

}  // namespace ferry
