// MPI_Pack and its relatives, where a buffer is on a GPU.
#pragma once
#include "datatype/data.hpp"

namespace ferry::p2p {

enum class Direction { pack, unpack };

struct Packed {
  const void* start;
  MPI_Count size;
  MPI_Count position;
};

bool packs_on_gpu(const datatype::Data& data, const Packed& packed);

// Returns the new position. A null `representation` is the native one.
MPI_Count convert(Direction direction, const char* representation, const datatype::Data& data,
                  const Packed& packed);

template <class Position, class Native>
int pack(Direction direction, const char* representation, const datatype::Data& data, const void* start,
         MPI_Count size, Position* position, const Native& native) {
  if (position == nullptr || !packs_on_gpu(data, {start, size, *position})) return native();
  *position = narrow<Position>(convert(direction, representation, data, {start, size, *position}));
  return MPI_SUCCESS;
}

}  // namespace ferry::p2p
