#include "gpu/events.hpp"

#include "gpu/context.hpp"
#include "gpu/driver.hpp"

namespace ferry::gpu {
namespace {

template <class Handle>
bool is_ready(const Context& context, CUresult (*query)(Handle), Handle handle) {
  if (!context.alive()) throw Error(Fault::device, "the GPU was reset while a message used it");
  const Current current(context);
  const CUresult result = query(handle);
  if (result != CUDA_ERROR_NOT_READY) check(result, "waiting for the application's stream");
  return result == CUDA_SUCCESS;
}

}  // namespace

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

bool Events::happened(CUevent_st* event) const { return is_ready(context_, driver().cuEventQuery, event); }

bool Events::idle(CUstream_st* stream) const { return is_ready(context_, driver().cuStreamQuery, stream); }

}  // namespace ferry::gpu
