// The places where a relayed chunk can rest between its two copies.
#pragma once
#include "route/transfer.hpp"

namespace ferry::route {

struct Chunk {
  std::size_t position = 0;
  std::size_t bytes = 0;
  layout::Buffer place;

  // What keeps `place` valid, depending on the medium.
  Lease lease;
  gpu::Imports::Handle import;

  bool copy_started = false;
  gpu::Completion copy;
};

// Stateless. The first three calls are the sender's, and `open` is the receiver's.
class Medium {
 public:
  Medium() = default;
  Medium(const Medium&) = delete;
  Medium& operator=(const Medium&) = delete;

  virtual std::size_t chunk_bytes(const Transfer& transfer) const = 0;
  // Finds the chunk a place. False if there is no room now. `first` says that the transfer
  // holds no other chunk.
  virtual bool reserve(Transfer& transfer, Chunk& chunk, bool first) const = 0;
  // Sends the note that says where the filled chunk is.
  virtual void announce(Links& links, Transfer& transfer, Chunk& chunk) const = 0;
  virtual void open(Links& links, Transfer& transfer, Chunk& chunk, Reader& body) const = 0;

 protected:
  ~Medium() = default;
};

const Medium& medium_of(Method method);

}  // namespace ferry::route
