#pragma once
#include <array>

#include "coll/shape.hpp"

namespace ferry::coll {

// A call that stays valid after it has returned to the user: it has its own copy of the
// arrays, and its datatypes and operation are not freed before it is.
class KeptCall : Immovable {
 public:
  KeptCall(const Call& call, const Shape& shape);
  ~KeptCall();

  const Call& call() const { return call_; }

 private:
  struct Arrays {
    std::vector<std::byte> counts, displacements;
    std::vector<MPI_Datatype> types;
  };
  void keep(Side& side, int blocks, Arrays& arrays);

  Call call_;
  Arrays send_, receive_;
  std::vector<MPI_Datatype> held_types_;
};

// MPI_Type_free and MPI_Op_free.
int free_type(MPI_Datatype* type);
int free_op(MPI_Op* op);

}  // namespace ferry::coll
