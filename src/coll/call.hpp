// A collective call's arguments, in one form for all of them.
#pragma once
#include <cstdint>
#include <vector>

#include "datatype/data.hpp"

namespace ferry::coll {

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

  // Arrays are equal if they are the same one.
  bool operator==(const Numbers&) const = default;
  bool varies() const { return width_ != 0; }
  bool holds_ints() const { return width_ == sizeof(int); }
  bool missing() const { return varies() && array_ == nullptr; }
  MPI_Count operator[](int index) const {
    if (!varies()) return value_;
    return width_ == sizeof(int) ? static_cast<const int*>(array_)[index]
                                 : static_cast<const MPI_Aint*>(array_)[index];
  }

  // As the host MPI's call takes it.
  template <class T>
  T as() const {
    if constexpr (std::is_pointer_v<T>) {
      return static_cast<T>(array_);
    } else {
      return static_cast<T>(value_);
    }
  }
  // Copies an array's first `count` numbers, and uses the copy from then on.
  void move_into(std::vector<std::byte>& storage, int count) {
    if (!varies() || count == 0) return;
    const auto* first = static_cast<const std::byte*>(array_);
    storage.assign(first, first + narrow<std::size_t>(count) * width_);
    array_ = storage.data();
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
  // As the call counts it: in elements, or for a w call in bytes.
  MPI_Count displacement_of(int block) const {
    return displacements.varies() ? displacements[block] : block * counts[0];
  }
  datatype::Data block(int index) const {
    return elements(type_of(index), displacement_of(index), counts[index]);
  }
  datatype::Data elements(MPI_Datatype of, MPI_Count displacement, MPI_Count count) const {
    const std::int64_t unit =
        types == nullptr && displacement != 0 && count != 0 ? datatype::extent_of(of) : 1;
    return {pointer_to(displaced(address_of(pointer), layout::checked_product(displacement, unit))), count,
            of};
  }
};

enum class Timing : std::uint8_t { blocking, nonblocking, persistent };

struct Call {
  const char* name;
  Kind kind;
  Timing timing;
  Side send;
  Side receive;  // a broadcast's one buffer is both
  MPI_Op op = MPI_OP_NULL;
  int root = 0;
  MPI_Comm comm = MPI_COMM_SELF;
  MPI_Info info = MPI_INFO_NULL;
  int (*host_call)(const Call& call, MPI_Request* request) = nullptr;

  // The host MPI's own call, with the arguments as they are now.
  int pass_to_host(MPI_Request* request = nullptr) const { return host_call(*this, request); }
  bool reduces() const { return kind >= Kind::reduce; }
  bool among_neighbors() const { return kind == Kind::neighbor_allgather || kind == Kind::neighbor_alltoall; }
};

}  // namespace ferry::coll
