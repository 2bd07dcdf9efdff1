// MPI-IO on GPU buffers. The host MPI reads or writes a packed host copy with the same signature.
#pragma once
#include <functional>

#include "datatype/data.hpp"

namespace ferry::io {

enum class Direction { read, write };
// The host MPI's own call, on these buffer arguments. Only a non-blocking one uses the request.
using Native = std::function<int(const datatype::Data& data, MPI_Request* request)>;

int access(Direction direction, const datatype::Data& data, const Native& native);
int start_access(Direction direction, const datatype::Data& data, MPI_Request* request, const Native& native);

// The two halves of a split collective.
int begin_access(Direction direction, MPI_File file, const datatype::Data& data, const Native& native);
int end_access(MPI_File file, const void* buffer, const Native& native);

}  // namespace ferry::io
