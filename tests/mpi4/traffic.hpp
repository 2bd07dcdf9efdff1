// Calls on GPU buffers between two ranks, whose results are checked.
#pragma once
#include <array>

#include "common.hpp"

namespace scenario {

enum class Way { staged, fast, either };

// Messages, probes, collectives, packing, files and errors.
void check_all_calls(MPI_Comm comm);
void check_message(MPI_Comm comm, Way way);
void check_sum(MPI_Comm comm, Way way);

// A large message each way, whose ends start at different times.
class Crossing {
 public:
  explicit Crossing(MPI_Comm comm);
  void send();
  void receive();
  void finish();

 private:
  MPI_Comm comm_;
  int peer_;
  GpuInts out_, in_;
  std::array<MPI_Request, 2> requests_{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
};

}  // namespace scenario
