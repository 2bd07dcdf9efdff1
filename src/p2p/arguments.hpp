#pragma once
#include "p2p/point_to_point.hpp"

namespace ferry::p2p {

// Both throw what the host MPI would, for messages that reach it later or not at all.
void check_envelope(const Envelope& envelope, bool receiving);
void check_data(const Data& data);

// A persistent request's buffer, whose datatype the user may free.
class KeptData {
 public:
  explicit KeptData(const Data& data);
  const Data& get() const { return data_; }

 private:
  Data data_;
  std::shared_ptr<OwnedType> type_;
};

// Under the lock. In a burst of non-blocking calls on one GPU allocation, it asks the driver once.
layout::Buffer locate(const Data& data, bool blocking);

}  // namespace ferry::p2p
