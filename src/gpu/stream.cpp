#include "gpu/stream.hpp"

#include <optional>

#include "gpu/context.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local constinit std::optional<void*> named_stream;

Context& context_of_stream(void* stream) {
  return context_of({.kind = Kind::device, .owner = device().context_of(static_cast<StreamHandle*>(stream))});
}

}  // namespace

void* followed_stream() {
  if (named_stream) return *named_stream;
  if (settings().stream == Followed::none) return no_stream;
  return settings().stream == Followed::per_thread ? per_thread_stream() : nullptr;
}

void* follow_stream(void* stream) {
  void* const before = followed_stream();
  named_stream = stream;
  return before;
}

bool is_default_stream(const void* stream) { return stream == nullptr || stream == legacy_stream(); }

StreamMark::StreamMark(void* stream, Context& buffers)
    : per_thread_(stream == per_thread_stream()),
      context_(per_thread_ ? &buffers : &context_of_stream(stream)),
      event_(context_->events().record(static_cast<StreamHandle*>(stream))) {}

StreamMark::~StreamMark() { context_->events().give_back(event_); }

bool StreamMark::reached() {
  if (reached_) return true;
  reached_ = context_->events().happened(event_);
  if (active_profile.load(std::memory_order_relaxed) != nullptr) stopwatch_.look(reached_);
  return reached_;
}

}  // namespace ferry::gpu
