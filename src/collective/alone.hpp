// Collectives that involve no other rank.
#pragma once
#include "collective/part.hpp"

namespace ferry::collective {

// On a communicator of one rank, one copy does any of them. There, Open MPI's Alltoallw and
// MPICH's Allgatherv also misplace the block, and would write outside a staging area.
team::Task<> copy_alone(Part& part);
// Raises the host MPI's error if a reduction's operation does not take its type.
void check_operation(const Call& call);

// MPI_Reduce_local.
bool kernel_reduces_locally(const Call& call, const std::optional<Usage>& usage);
team::Task<> reduce_locally(Part& part);
int reduce_locally_on_host(const Call& call, const Shape& shape, const std::optional<Usage>& usage);

}  // namespace ferry::collective
