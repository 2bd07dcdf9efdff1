#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::mpi {

// Owns a copy of an info object, which is empty if that is null.
class Info : Immovable {
 public:
  explicit Info(MPI_Info original) {
    pass_on(original == MPI_INFO_NULL ? PMPI_Info_create(&info_) : PMPI_Info_dup(original, &info_));
  }
  ~Info() { PMPI_Info_free(&info_); }
  MPI_Info get() const { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

}  // namespace ferry::mpi
