// Events. One marks either work that will run, or a place in a capture.
#include <deque>
#include <optional>

#include "capture.hpp"
#include "stream.hpp"

struct CUevent_st {
  CUcontext context;
  unsigned long long context_id;
  bool recorded = false;
  std::vector<ferry::sim::Point> points{};
  std::optional<ferry::sim::CaptureMark> captured{};
};

namespace ferry::sim {
namespace {

std::vector<Point> points_to_query(CUevent event) {
  if (valid(event)->captured) refuse_query(*event->captured);
  check_unsafe_call();
  return event->points;
}

// Each launch of the graph waits for the event as it was last recorded before that launch.
void record_external_wait(CUstream stream, CUevent event) {
  require(is_capturing(stream), CUDA_ERROR_ILLEGAL_STATE);
  record(stream, {[event] { return [points = event->points] { return reached(points); }; }});
}

void wait_for_event(CUstream stream, CUevent event) {
  if (event->captured) return join_capture(stream, *event->captured);
  if (!is_capturing(stream)) {
    submit(stream, {}, event->points);
  } else if (event->recorded) {
    refuse_if_capturing(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuEventCreate(CUevent* event, unsigned) {
  static auto* const all = new std::deque<CUevent_st>;
  return entry(__func__, [&] {
    *event = &all->emplace_back(CUevent_st{&current_context(), current_context().id});
  });
}

FERRY_SIM_EXPORT CUresult cuEventDestroy(CUevent event) {
  return entry(__func__, [&] { valid(event)->context_id = 0; });
}

FERRY_SIM_EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) {
  return entry(__func__, [&] {
    CUstream resolved = resolve(stream);
    require(valid(event)->context == &context_of(resolved), CUDA_ERROR_INVALID_HANDLE);
    check_legacy_use(resolved);
    event->captured = mark_capture(resolved);
    event->points = event->captured ? std::vector<Point>() : tails_before(resolved);
    event->recorded = true;
  });
}

FERRY_SIM_EXPORT CUresult cuEventQuery(CUevent event) {
  return entry(__func__, [&] { require(reached(points_to_query(event)), CUDA_ERROR_NOT_READY); });
}

FERRY_SIM_EXPORT CUresult cuEventSynchronize(CUevent event) {
  return entry(__func__, [&] { run_up_to(points_to_query(event)); });
}

FERRY_SIM_EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return entry(__func__, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT || flags == CU_EVENT_WAIT_EXTERNAL);
    CUstream resolved = resolve(stream);
    check_legacy_use(resolved);
    if (flags == CU_EVENT_WAIT_EXTERNAL) return record_external_wait(resolved, valid(event));
    wait_for_event(resolved, valid(event));
  });
}

}  // namespace ferry::sim
