// A collective call's arguments, in one form for all of them.
#pragma once
#include <cstdint>

#include "datatype/data.hpp"

namespace ferry::collective {

enum class Kind : std::uint8_t {
  bcast,
  gather,
  scatter,
  allgather,
  alltoall,
  neighbor_allgather,
  neighbor_alltoall,
  reduce,
  allreduce,
  reduce_scatter,
  scan,
  exscan,
  reduce_local,
};

// A count or displacement for each block: one value for all, or an array of any integer type.
class Numbers {
 public:
  Numbers() = default;
  Numbers(MPI_Count value) : value_(value) {}  // NOLINT(google-explicit-constructor)
  template <class T>
  Numbers(const T* array) : array_(array), width_(sizeof(T)) {}  // NOLINT(google-explicit-constructor)

  bool varies() const { return width_ != 0; }
  bool missing() const { return varies() && array_ == nullptr; }
  MPI_Count operator[](int index) const {
    if (!varies()) return value_;
    return width_ == sizeof(int) ? static_cast<const int*>(array_)[index]
                                 : static_cast<const MPI_Aint*>(array_)[index];
  }

 private:
  static_assert(sizeof(MPI_Aint) == sizeof(MPI_Count));
  MPI_Count value_ = 0;
  const void* array_ = nullptr;
  std::size_t width_ = 0;
};

// The send or the receive arguments. Only the w calls have `types`, with displacements in bytes.
struct Side {
  void* pointer = nullptr;
  Numbers counts{};
  Numbers displacements{};
  MPI_Datatype type = MPI_BYTE;
  const MPI_Datatype* types = nullptr;

  bool in_place() const { return pointer == MPI_IN_PLACE; }
  MPI_Datatype type_of(int block) const { return types != nullptr ? types[block] : type; }
};

struct Call {
  const char* name;
  Kind kind;
  Side send;
  Side receive;  // a broadcast's one buffer is both
  MPI_Op op = MPI_OP_NULL;
  int root = 0;
  MPI_Comm comm = MPI_COMM_SELF;

  bool reduces() const { return kind >= Kind::reduce; }
};

}  // namespace ferry::collective
