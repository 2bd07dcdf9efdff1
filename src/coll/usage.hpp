// Which of a call's buffers this rank reads and writes. The rest must not be touched.
#pragma once
#include <optional>
#include <vector>

#include "coll/shape.hpp"

namespace ferry::coll {

struct Piece {
  datatype::Data data;
  int block = 0;
  MPI_Count displacement = 0;
  bool read = false;
  bool written = false;
};

// Those of the send or of the receive arguments.
struct Pieces : std::vector<Piece> {
  bool touch_gpu = false;
};

struct Usage {
  Pieces send, receive;
  bool touches_gpu = false;
  std::size_t bytes = 0;  // of the larger side
  std::size_t largest_piece = 0;
};

// Nothing if the host MPI can take this rank's arguments as they are. It lists no piece for an
// argument that the host MPI will refuse.
std::optional<Usage> ferrys_usage(const Call& call, const Shape& shape);

// Whether it would read or write an array at the null address.
bool uses_null_buffer(const Call& call, const Shape& shape);

// Whether this rank reads and writes nothing.
bool has_no_data(const Call& call, const Shape& shape);

}  // namespace ferry::coll
