#include "gpu/stream_dependency.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

Context& context_of_stream(void* stream) {
  return context_of({.kind = Kind::device, .owner = device().context_of(static_cast<StreamHandle*>(stream))});
}

}  // namespace

StreamMark::StreamMark(void* stream, Context& buffers)
    : stream_(stream),
      context_(stream == per_thread_stream() ? &buffers : &context_of_stream(stream)),
      event_(context_->record_event(static_cast<StreamHandle*>(stream))) {}

StreamMark::~StreamMark() { context_->give_back(event_); }

bool StreamMark::reached() {
  if (reached_) return true;
  reached_ = context_->happened(event_);
  stopwatch_.look(reached_);
  return reached_;
}

bool DefaultStream::idle() {
  const Current current(context_.checked());
  return device().idle(legacy_stream(), "waiting for the application's stream");
}

std::uint64_t DefaultStream::mark() {
  if ((pending_.size() + 1) % tuning::marks_per_event_query == 0) reached(reached_ + 1);
  pending_.push_back(context_.record_event(legacy_stream()));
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
  for (void* const followed : followed_streams()) {
    if (!is_default_stream(followed)) {
      if (std::ranges::none_of(others_, [&](const auto& known) { return known->covers(followed, context); }))
        others_.push_back(std::make_shared<StreamMark>(followed, context));
      continue;
    }
    DefaultStream& stream = context.default_stream();
    if (std::ranges::none_of(marks_, [&](const Mark& known) { return known.stream == &stream; }))
      marks_.push_back({&stream, blocking ? std::nullopt : std::optional(stream.mark())});
  }
}

// Every default stream is asked, so that each that is busy has its mark from then on.
bool StreamDependency::satisfied() {
  return std::cmp_equal(std::ranges::count_if(marks_, &Mark::reached), marks_.size()) &&
         std::ranges::all_of(others_, &StreamMark::reached);
}

bool StreamDependency::can_queue_on(const Context& context) const {
  return others_.empty() && marks_.size() == 1 && !marks_.front().mark &&
         &marks_.front().stream->context() == &context;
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
