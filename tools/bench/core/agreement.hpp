#pragma once
#include "mpi.hpp"

namespace ferry::bench {

double combined(Mpi& mpi, double value, Combine how);

// The text of the lowest rank that has one, on every rank.
std::string first_complaint(Mpi& mpi, std::string own);

// Ranks that see different GPUs have been bound to them.
int gpu_number(Mpi& mpi);

// Throws if MPI's int cannot hold it.
int as_count(std::size_t value);

}  // namespace ferry::bench
