#include "gpu/stream.hpp"

#include <optional>

#include "gpu/device.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local constinit std::optional<void*> named_stream, stream_for_calls;

void* followed_stream() {
  if (named_stream) return *named_stream;
  if (settings().stream == Followed::none) return no_stream;
  return settings().stream == Followed::per_thread ? per_thread_stream() : nullptr;
}

}  // namespace

void* follow_stream(void* stream) {
  void* const before = followed_stream();
  named_stream = stream;
  return before;
}

void* enqueue_on(void* stream) { return std::exchange(stream_for_calls, stream).value_or(no_stream); }

void* enqueued_stream() { return stream_for_calls.value_or(no_stream); }

SmallList<void*> followed_streams() {
  SmallList<void*> streams;
  void* const stream = enqueued_stream() != no_stream ? enqueued_stream() : followed_stream();
  if (stream != no_stream) streams.push_back(stream);
  return streams;
}

bool is_default_stream(const void* stream) { return stream == nullptr || stream == legacy_stream(); }

}  // namespace ferry::gpu
