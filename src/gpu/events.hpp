#pragma once
#include <vector>

struct CUevent_st;
struct CUstream_st;

namespace ferry::gpu {

class Context;

// A context's events, which are reused and never destroyed.
class Events {
 public:
  explicit Events(Context& context) : context_(context) {}

  // These three throw if the GPU has failed, or was reset.
  CUevent_st* record(CUstream_st* stream);
  bool happened(CUevent_st* event) const;
  bool idle(CUstream_st* stream) const;
  void give_back(CUevent_st* event) { spare_.push_back(event); }

 private:
  Context& context_;
  std::vector<CUevent_st*> spare_;
};

}  // namespace ferry::gpu
