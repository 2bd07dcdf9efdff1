#pragma once
#include "buffer.hpp"

namespace ferry::bench {

// A way to move a rank's buffers. To stage by hand, it has pinned memory for each one on the GPU.
struct Carrier {
  Mpi& mpi;
  const Buffer &in, &out;
  std::byte *pinned_in = nullptr, *pinned_out = nullptr;
};

// A region of a buffer that MPI sends or receives: in place, or else packed into `pinned`.
class Piece {
 public:
  Piece(Mpi& mpi, const Buffer& buffer, const Region& region, std::byte* pinned);

  // What to give MPI.
  Message message() const { return message_; }

  // Call these before a send and after a receive. They do nothing for a piece that stays in place.
  void download() const {
    if (stager_ != nullptr) copy_down();
  }
  void upload() const {
    if (stager_ != nullptr) stager_->upload(base_, region_, message_.data);
  }
  // Waits for the uploads of every piece.
  void finish() const {
    if (stager_ != nullptr) stager_->synchronize();
  }

 private:
  void copy_down() const;

  const Gpu* stager_;
  std::byte* base_;
  Region region_;
  Message message_;
};

// Contiguous bytes of the carrier's `in`, and of its `out`.
Piece input_piece(const Carrier& carrier, std::size_t offset, std::size_t bytes);
Piece output_piece(const Carrier& carrier, std::size_t offset, std::size_t bytes);

void upload_all(std::span<const Piece> pieces);

}  // namespace ferry::bench
