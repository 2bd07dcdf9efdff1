#include "gpu/events.hpp"

#include "gpu/context.hpp"
#include "gpu/driver.hpp"

namespace ferry::gpu {

CUevent_st* Events::record(CUstream_st* stream) {
  const Current current(context_);
  if (spare_.empty()) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
    spare_.push_back(event);
  }
  CUevent event = spare_.back();
  check(driver().cuEventRecord(event, stream), "following the application's stream");
  spare_.pop_back();
  return event;
}

bool Events::happened(CUevent_st* event) const {
  if (!context_.alive()) throw Error(Fault::device, "the GPU was reset while a message used it");
  const Current current(context_);
  const CUresult result = driver().cuEventQuery(event);
  if (result != CUDA_ERROR_NOT_READY) check(result, "waiting for the application's stream");
  return result == CUDA_SUCCESS;
}

}  // namespace ferry::gpu
