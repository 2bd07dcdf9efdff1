#pragma once
#include <cstdint>
#include <vector>

#include "compat/host_mpi.hpp"

namespace ferry::datatype {

int combiner_of(MPI_Datatype type);
bool is_predefined(MPI_Datatype type);

// The arguments that a derived datatype was made from.
class Contents : Immovable {
 public:
  explicit Contents(MPI_Datatype type);
  ~Contents();

  int combiner() const { return combiner_; }
  // Every integer, address and count, in the order of the constructor's parameters.
  const std::vector<std::int64_t>& numbers() const { return numbers_; }
  const std::vector<MPI_Datatype>& types() const { return types_; }

 private:
  int combiner_ = MPI_COMBINER_NAMED;
  std::vector<std::int64_t> numbers_;
  std::vector<MPI_Datatype> types_;
  std::vector<MPI_Datatype> owned_;  // the derived ones among them
};

}  // namespace ferry::datatype
