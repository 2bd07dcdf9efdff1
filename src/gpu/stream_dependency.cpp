#include "gpu/stream_dependency.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/user_stream.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

// In the current context.
bool is_default_stream_barred() {
  return device().capture_of(legacy_stream()).state == Capture::State::barred;
}

EventHandle* mark_unless_captured(Context& context, void* stream) {
  if (UserStream(stream, context).is_capturing())
    throw Error(Fault::capture,
                "the call follows a stream that is capturing a graph, and is not enqueued on it");
  const Current current(context);
  return context.record_event(static_cast<StreamHandle*>(stream));
}

}  // namespace

StreamMark::StreamMark(void* stream, Context& buffers)
    : stream_(stream),
      context_(&context_of_stream(stream, buffers)),
      event_(mark_unless_captured(*context_, stream)) {}

StreamMark::~StreamMark() { context_->give_back(event_); }

bool StreamMark::reached() {
  if (reached_) return true;
  reached_ = context_->happened(event_);
  stopwatch_.look(reached_);
  return reached_;
}

bool DefaultStream::is_barred() const {
  const Current current(context_);
  return is_default_stream_barred();
}

// Work on a blocking stream follows that of the default stream too. Making one waits for no kernel.
StreamHandle* DefaultStream::stream_to_mark() {
  if (!is_default_stream_barred()) return legacy_stream();
  if (stand_in_ == nullptr) stand_in_ = device().create_blocking_stream();
  return stand_in_;
}

bool DefaultStream::idle() {
  const Current current(context_.checked());
  return !is_default_stream_barred() &&
         device().idle(legacy_stream(), "waiting for the application's stream");
}

std::uint64_t DefaultStream::mark() {
  if ((pending_.size() + 1) % tuning::marks_per_event_query == 0) reached(reached_ + 1);
  const Current current(context_);
  pending_.push_back(context_.record_event(stream_to_mark()));
  return reached_ + pending_.size();
}

bool DefaultStream::reached(std::uint64_t mark) {
  if (mark <= reached_) return true;
  const std::size_t needed = mark - reached_;
  if (context_.happened(pending_.back())) {
    retire(pending_.size());
  } else if (needed < pending_.size() && context_.happened(pending_[needed - 1])) {
    retire(needed);
  }
  stopwatch_.look(mark <= reached_);
  return mark <= reached_;
}

void DefaultStream::retire(std::size_t count) {
  for (; count > 0; --count, ++reached_) {
    context_.give_back(pending_.front());
    pending_.pop_front();
  }
}

bool StreamDependency::Mark::reached() {
  if (!mark) mark = stream->idle() ? 0 : stream->mark();
  return stream->reached(*mark);
}

void StreamDependency::add(Context& context, bool blocking) {
  for (void* const followed : followed_streams()) add(followed, context, blocking);
}

void StreamDependency::add(void* followed, Context& context, bool blocking) {
  if (!is_default_stream(followed)) {
    if (std::ranges::none_of(others_, [&](const auto& known) { return known->covers(followed, context); }))
      others_.push_back(std::make_shared<StreamMark>(followed, context));
    return;
  }
  DefaultStream& stream = context.default_stream();
  if (std::ranges::none_of(marks_, [&](const Mark& known) { return known.stream == &stream; }))
    marks_.push_back({&stream, blocking ? std::nullopt : std::optional(stream.mark())});
}

// Every default stream is asked, so that each that is busy has its mark from then on.
bool StreamDependency::satisfied() {
  return std::cmp_equal(std::ranges::count_if(marks_, &Mark::reached), marks_.size()) &&
         std::ranges::all_of(others_, &StreamMark::reached);
}

bool StreamDependency::can_queue_on(const Context& context) const {
  return others_.empty() && marks_.size() == 1 && !marks_.front().mark &&
         &marks_.front().stream->context() == &context && !marks_.front().stream->is_barred();
}

std::optional<std::uint64_t> StreamDependency::sole_mark_on(const Context& context) {
  if (!others_.empty() || marks_.size() != 1 || &marks_.front().stream->context() != &context)
    return std::nullopt;
  Mark& sole = marks_.back();
  if (!sole.mark) sole.mark = sole.stream->mark();
  return sole.mark;
}

void StreamDependency::look_ahead() noexcept {
  try {
    satisfied();
  } catch (...) {
    return;
  }
}

}  // namespace ferry::gpu
