#pragma once
#include "p2p/point_to_point.hpp"

namespace ferry::p2p {

// These throw what the host MPI would, for messages that reach it later or not at all.
void check_envelope(const Envelope& envelope, bool receiving);
void check_data(const Data& data);
datatype::KeptData check_and_keep(const Data& data);

inline bool is_accepted(const Data& data) {
  return datatype::try_message(data, engine().job.alone()) == MPI_SUCCESS;
}

// Under the lock, and it checks the data first. In a burst of non-blocking calls on one GPU allocation, it
// asks the driver once.
layout::Buffer locate(const Data& data, bool blocking);

}  // namespace ferry::p2p
