#pragma once
#include <chrono>
#include <functional>

#include "host.hpp"
#include "report.hpp"

namespace ferry::doctor {

struct Request {
  std::string program;  // may be empty
  std::chrono::seconds trial_limit;
  bool exercises = false;
};

// Called before each step that may never return, such as "starting MPI", with the report that holds if
// it does not. The last call has no step. Only rank 0's report covers the job.
using Checkpoint = std::function<void(int rank, const std::string& step, const Report& report)>;

// Collective. It starts and stops MPI.
void examine(Mpi& mpi, const Request& request, const Checkpoint& checkpoint);

}  // namespace ferry::doctor
