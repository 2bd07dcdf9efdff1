// Runs one of the host MPI's collectives on a large buffer, chunk by chunk. The download of one
// chunk, the collective on another and the upload of a third overlap.
#pragma once
#include "team/effort.hpp"

namespace ferry::team {

// Chunk k uses slot k % conveyor_slots, whose memory the cargo holds.
constexpr std::size_t conveyor_slots = 3;

class Cargo {
 public:
  virtual void load(std::size_t chunk, gpu::Completion& completion) = 0;
  // Starts the collective, even after a failure, and returns the host MPI's error code.
  virtual int launch(std::size_t chunk, MPI_Request* request) = 0;
  virtual void unload(std::size_t chunk, gpu::Completion& completion) = 0;

 protected:
  ~Cargo() = default;
};

// The same on every rank.
std::size_t chunk_bytes_for(std::size_t total_bytes);

// The ranks are not told of each other's failures.
Task<> convey(Effort& effort, Cargo& cargo, std::size_t chunks);

}  // namespace ferry::team
