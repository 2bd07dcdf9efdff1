// Ways to get one argument of a call wrong.
#pragma once
#include <functional>

#include "mpi/table_calls.hpp"

namespace test {

struct ArgumentFault {
  std::string name;
  std::function<void(CallArguments&)> apply;
  bool spoils_data = false;  // if the MPI accepts it
};

constexpr const char* outside_epoch = "no epoch";

// Those of the call's parameters, less the ones that crash or hang the bare MPI. `uncommitted` has the layout
// of the call's type.
std::vector<ArgumentFault> faults_of(const TableCall& call, MPI_Datatype uncommitted);

}  // namespace test
