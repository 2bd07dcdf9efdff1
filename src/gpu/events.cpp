#include "gpu/events.hpp"

#include "gpu/context.hpp"

namespace ferry::gpu {

EventHandle* Events::record(StreamHandle* stream) {
  const Current current(context_);
  if (spare_.empty()) spare_.push_back(device().create_event());
  EventHandle* const event = spare_.back();
  device().record(event, stream);
  spare_.pop_back();
  return event;
}

bool Events::happened(EventHandle* event) const {
  context_.check_alive();
  const Current current(context_);
  return device().happened(event, "waiting for the application's stream");
}

bool Events::idle(StreamHandle* stream) const {
  context_.check_alive();
  const Current current(context_);
  return device().idle(stream, "waiting for the application's stream");
}

}  // namespace ferry::gpu
