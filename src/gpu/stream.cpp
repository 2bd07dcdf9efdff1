#include "gpu/stream.hpp"

#include <algorithm>
#include <optional>

#include "gpu/device.hpp"
#include "support/open_call.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local constinit std::optional<void*> named_stream, stream_for_calls;
[[gnu::tls_model("initial-exec")]] thread_local constinit const PackageStreams* current_streams = nullptr;

void* followed_stream() { return named_stream ? *named_stream : stream_by_setting(); }

SmallList<void*> distinct_streams(const PackageStreams& all) {
  SmallList<void*> streams;
  for (void* const stream : all) {
    if (stream != no_stream && !is_default_stream(stream) && std::ranges::count(streams, stream) == 0)
      streams.push_back(stream);
  }
  if (streams.empty() || std::ranges::any_of(all, is_default_stream)) streams.push_back(nullptr);
  return streams;
}

}  // namespace

void* follow_stream(void* stream) {
  const std::optional<void*> named = stream == unnamed_stream ? std::nullopt : std::optional(stream);
  return std::exchange(named_stream, named).value_or(unnamed_stream);
}

void* enqueue_on(void* stream) { return std::exchange(stream_for_calls, stream).value_or(no_stream); }

void* stream_by_setting() {
  if (settings().stream == Followed::none) return no_stream;
  return settings().stream == Followed::per_thread ? per_thread_stream() : nullptr;
}

bool follows_current_streams() {
  return !named_stream && enqueued_stream() == no_stream && settings().stream == Followed::default_stream;
}

const PackageStreams* set_current_streams(const PackageStreams* streams) {
  return std::exchange(current_streams, streams);
}

void* enqueued_stream() { return stream_for_calls.value_or(no_stream); }

namespace {

SmallList<void*> streams_to_follow() {
  if (current_streams != nullptr && follows_current_streams()) return distinct_streams(*current_streams);
  SmallList<void*> streams;
  void* const stream = enqueued_stream() != no_stream ? enqueued_stream() : followed_stream();
  if (stream != no_stream) streams.push_back(stream);
  return streams;
}

}  // namespace

void note_stream_of_call(const void* stream) {
  if (open_call == nullptr) return;
  open_call->stream = stream;
  open_call->has_stream = true;
}

SmallList<void*> followed_streams() {
  SmallList<void*> streams = streams_to_follow();
  if (!streams.empty()) note_stream_of_call(streams.front());
  return streams;
}

bool is_default_stream(const void* stream) { return stream == nullptr || stream == legacy_stream(); }

}  // namespace ferry::gpu
