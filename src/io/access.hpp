// An MPI-IO call's arguments, in one form for all of them.
#pragma once
#include <functional>

#include "datatype/data.hpp"

namespace ferry::io {

enum class Direction { read, write };
// What says where in the file: an offset, the rank's own file pointer, or the shared one, alone or in rank
// order.
enum class Position { offset, individual, shared, ordered };
enum class Timing { blocking, nonblocking, split };

struct Access {
  Direction direction;
  Position position;
  Timing timing;
  bool collective;
  MPI_File file;
  MPI_Offset offset;
  datatype::Data data;
};

// The host MPI's own call, on these buffer arguments. Only a non-blocking one uses the request.
using HostCall = std::function<int(const datatype::Data& data, MPI_Request* request)>;

}  // namespace ferry::io
