#pragma once
#include <vector>

#include "gpu/device.hpp"

namespace ferry::gpu {

// A context's events, which are reused and never destroyed.
class Events {
 public:
  explicit Events(Context& context) : context_(context) {}

  // These three throw if the GPU has failed, or was reset.
  EventHandle* record(StreamHandle* stream);
  bool happened(EventHandle* event) const;
  bool idle(StreamHandle* stream) const;
  void give_back(EventHandle* event) { spare_.push_back(event); }

 private:
  Context& context_;
  std::vector<EventHandle*> spare_;
};

}  // namespace ferry::gpu
