// All that the doctor needs of an MPI, so that only main.cpp is built for each ABI.
#pragma once
#include <string>
#include <vector>

namespace ferry::doctor {

struct Place {
  int rank = 0, size = 1;
  int machine = 0;  // the lowest rank that shares memory with this one
  int local_rank = 0;
};

// Calls throw if the MPI reports an error.
class Mpi {
 public:
  static constexpr int nobody = -1;

  virtual ~Mpi() = default;
  virtual std::string abi() const = 0;
  virtual std::string version() const = 0;  // also before start()
  virtual Place start() = 0;
  virtual void stop() = 0;
  // Each rank's text on rank 0, and nothing elsewhere.
  virtual std::vector<std::string> gather(const std::string& text) = 0;
  virtual void broadcast(std::vector<int>& numbers) = 0;
  // Sends and receives at once. Either rank may be `nobody`.
  virtual void exchange(const void* out, int to, void* in, int from, int bytes) = 0;
  // Between all ranks, on ints. The first sends every `stride`th to the next rank, which receives them side
  // by side.
  virtual void shift(const void* out, int stride, void* in, int count) = 0;
  virtual void sum(const void* out, void* in, int count) = 0;
  // To this rank itself, past every PMPI tool.
  virtual void send_directly(const void* out, void* in, int bytes) = 0;
};

// The whole program. Returns its exit status.
int start(Mpi& mpi, const std::vector<std::string>& arguments);

}  // namespace ferry::doctor
