#include "piece.hpp"

#include <algorithm>
#include <limits>

namespace ferry::bench {

Piece::Piece(Mpi& mpi, const Buffer& buffer, const Region& region, std::byte* pinned)
    : stager_(pinned == nullptr ? nullptr : buffer.gpu()), base_(buffer.data()), region_(region) {
  std::byte* const data = stager_ == nullptr ? base_ + region.offset : pinned;
  // A collective's whole buffer may outgrow an int, but then only its address is used.
  const int count = static_cast<int>(std::min<std::size_t>(region.bytes(), std::numeric_limits<int>::max()));
  message_ = stager_ == nullptr && region.rows > 1 ? Message{data, 1, mpi.vector_type(region)}
                                                   : Message{data, count};
}

void Piece::copy_down() const {
  stager_->download(message_.data, base_, region_);
  stager_->synchronize();
}

Piece input_piece(const Carrier& carrier, std::size_t offset, std::size_t bytes) {
  return {carrier.mpi,
          carrier.in,
          {offset, bytes},
          carrier.pinned_in == nullptr ? nullptr : carrier.pinned_in + offset};
}

Piece output_piece(const Carrier& carrier, std::size_t offset, std::size_t bytes) {
  return {carrier.mpi,
          carrier.out,
          {offset, bytes},
          carrier.pinned_out == nullptr ? nullptr : carrier.pinned_out + offset};
}

void upload_all(std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) piece.upload();
  if (!pieces.empty()) pieces.back().finish();
}

}  // namespace ferry::bench
