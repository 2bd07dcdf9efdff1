// MPI_Buffer_attach and its relatives. The host MPI gets host memory in place of a GPU's.
#pragma once
#include <functional>

#include "datatype/data.hpp"

namespace ferry::p2p {

// `native` is the host MPI's own call on this memory.
int attach_buffer(const datatype::Data& memory,
                  const std::function<int(const datatype::Data&, MPI_Request*)>& native);
// Takes and returns the error code of a call that has detached a buffer, and gives back the user's address.
int restore_buffer(int code, void* address_out);

}  // namespace ferry::p2p
