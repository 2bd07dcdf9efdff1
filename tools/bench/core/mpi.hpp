// What the benchmarks need of MPI, without its types, so that they are compiled once for all ABIs.
#pragma once
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "catalog.hpp"

namespace ferry::bench {

// `rows` runs of `width` bytes, `pitch` apart, from `offset` in a buffer.
struct Region {
  std::size_t offset = 0, width = 0, rows = 1, pitch = 0;
  std::size_t bytes() const { return rows * width; }
};

// A buffer as MPI takes it. Type 0 is MPI_BYTE, and the others come from Mpi::vector_type.
struct Message {
  std::byte* data = nullptr;
  int count = 0;
  std::size_t type = 0;
};

enum class Combine { sum, min, max };

// All ranks of the job, reached through either the MPI_ or the PMPI_ names. A failure throws.
class Mpi {
 public:
  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int ranks() const = 0;
  virtual int rank_on_node() const = 0;
  virtual std::string version() const = 0;

  virtual void barrier() = 0;
  // In place, on host memory, and on every rank.
  virtual void combine(std::span<double> values, Combine how) = 0;
  virtual bool same_on_node(std::uint64_t value) = 0;

  virtual void send(Message message, int peer, int tag) = 0;
  virtual void receive(Message message, int peer, int tag) = 0;
  virtual void start_send(Message message, int peer, int tag) = 0;
  virtual void start_receive(Message message, int peer, int tag) = 0;
  virtual void wait_for_all() = 0;

  // The root is rank 0. Reductions sum floats and the rest move bytes. Only reduce_scatter has
  // more than one count.
  virtual void collective(Operation operation, void* in, void* out, const int* counts) = 0;
  virtual void broadcast(Message message, int root) = 0;

  // It ignores the offset, and lasts until close().
  virtual std::size_t vector_type(const Region& region) = 0;
  virtual void pack(Message from, Message to) = 0;

  // One window, which lasts until close(). Opening it again does nothing.
  virtual void open_window(std::byte* base, std::size_t bytes) = 0;
  virtual void lock(int target) = 0;
  virtual void unlock(int target) = 0;
  virtual void put(Message message, int target, std::size_t offset) = 0;
  virtual void get(Message message, int target, std::size_t offset) = 0;
  virtual void flush(int target) = 0;

  // Collective, and so not left to the destructor, which one failing rank would reach alone.
  virtual void close() = 0;
};

}  // namespace ferry::bench
