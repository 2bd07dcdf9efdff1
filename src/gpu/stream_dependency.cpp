#include "gpu/stream_dependency.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

bool DefaultStream::idle() { return context_.events().idle(legacy_stream()); }

std::uint64_t DefaultStream::mark() {
  if ((pending_.size() + 1) % tuning::marks_per_event_query == 0) reached(reached_ + 1);
  pending_.push_back(context_.events().record(legacy_stream()));
  return reached_ + pending_.size();
}

bool DefaultStream::reached(std::uint64_t mark) {
  if (mark <= reached_) return true;
  const std::size_t needed = mark - reached_;
  if (context_.events().happened(pending_.back())) {
    retire(pending_.size());
  } else if (needed < pending_.size() && context_.events().happened(pending_[needed - 1])) {
    retire(needed);
  }
  if (active_profile.load(std::memory_order_relaxed) != nullptr) stopwatch_.look(mark <= reached_);
  return mark <= reached_;
}

void DefaultStream::retire(std::size_t count) {
  for (; count > 0; --count, ++reached_) {
    context_.events().give_back(pending_.front());
    pending_.pop_front();
  }
}

bool StreamDependency::Mark::reached() {
  if (!mark) mark = stream->idle() ? 0 : stream->mark();
  return stream->reached(*mark);
}

void StreamDependency::add(Context& context, bool blocking) {
  if (void* const followed = followed_stream(); !is_default_stream(followed)) {
    if (followed != no_stream &&
        std::ranges::none_of(others_, [&](const auto& known) { return known->covers(context); }))
      others_.push_back(std::make_shared<StreamMark>(followed, context));
    return;
  }
  DefaultStream& stream = context.default_stream();
  if (std::ranges::none_of(marks_, [&](const Mark& known) { return known.stream == &stream; })) {
    marks_.push_back({&stream, blocking ? std::nullopt : std::optional(stream.mark())});
  }
}

bool StreamDependency::satisfied() {
  return std::ranges::all_of(marks_, &Mark::reached) && std::ranges::all_of(others_, &StreamMark::reached);
}

bool StreamDependency::can_queue_on(const Context& context) const {
  return others_.empty() && marks_.size() == 1 && !marks_.front().mark &&
         &marks_.front().stream->context() == &context;
}

void StreamDependency::look_ahead() noexcept {
  try {
    satisfied();
  } catch (...) {
    return;
  }
}

}  // namespace ferry::gpu
