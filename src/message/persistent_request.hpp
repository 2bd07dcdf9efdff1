#pragma once
#include "datatype/host_mpi.hpp"

namespace ferry::message {

// Owns one of the host MPI's.
struct PersistentRequest {
  PersistentRequest() = default;
  PersistentRequest(const PersistentRequest&) = delete;
  PersistentRequest& operator=(const PersistentRequest&) = delete;
  ~PersistentRequest() {
    if (handle != MPI_REQUEST_NULL) PMPI_Request_free(&handle);
  }
  MPI_Request handle = MPI_REQUEST_NULL;
};

}  // namespace ferry::message
