#pragma once
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "gpu/device.hpp"
#include "gpu/stream.hpp"
#include "gpu/wait_stopwatch.hpp"
#include "support/small_list.hpp"

namespace ferry::gpu {

// Follows a context's default stream. Marking it costs a quarter of what asking it does, so each
// non-blocking call only marks, and one question later settles a whole burst of calls.
class DefaultStream {
 public:
  explicit DefaultStream(Context& context) : context_(context) {}
  const Context& context() const { return context_; }
  // See Capture.
  bool is_barred() const;
  bool idle();
  std::uint64_t mark();
  bool reached(std::uint64_t mark);
  // Null if it is known to have been reached.
  EventHandle* event_of(std::uint64_t mark) const {
    return mark <= reached_ ? nullptr : pending_[mark - reached_ - 1];
  }
  // Work that was queued behind it has ended.
  void note_reached(std::uint64_t mark) { retire(mark - std::min(mark, reached_)); }

 private:
  StreamHandle* stream_to_mark();
  void retire(std::size_t count);

  Context& context_;
  StreamHandle* stand_in_ = nullptr;
  std::uint64_t reached_ = 0;
  std::deque<EventHandle*> pending_;  // for the marks after `reached_`, in order

  WaitStopwatch stopwatch_;
};

// The work that one of the application's own streams held at some moment.
class StreamMark : Immovable {
 public:
  // A per-thread default stream is taken to be `buffers`'s. Throws if the stream is capturing.
  StreamMark(void* stream, Context& buffers);
  ~StreamMark();

  // Whether it serves for that stream, and a buffer in that context.
  bool covers(const void* stream, const Context& buffers) const {
    return stream == stream_ && (stream != per_thread_stream() || context_ == &buffers);
  }
  // Throws if the GPU has failed.
  bool reached();

 private:
  void* stream_;
  Context* context_;
  EventHandle* event_;
  bool reached_ = false;
  WaitStopwatch stopwatch_;
};

// Satisfied once the work that the followed streams held at an MPI call has finished.
class StreamDependency {
 public:
  // In the thread of the call. A blocking call queues no more work, so it need mark the default stream
  // only if it finds that busy.
  void add(Context& context, bool blocking = false);
  // The same for one stream.
  void add(void* followed, Context& context, bool blocking);
  // Throws if a GPU has failed.
  bool satisfied();
  // Asks early, so that `satisfied` need not. A failure is left for `satisfied` to find.
  void look_ahead() noexcept;
  // Whether queueing the work on that context's default stream satisfies it: it holds only that stream,
  // added as blocking, and has not been asked yet.
  bool can_queue_on(const Context& context) const;
  // If it holds only that stream, the mark that work can be queued behind, which it makes if need be.
  std::optional<std::uint64_t> sole_mark_on(const Context& context);
  // Makes it satisfied.
  void clear() { *this = {}; }

 private:
  struct Mark {
    DefaultStream* stream = nullptr;
    std::optional<std::uint64_t> mark;
    bool reached();
  };
  SmallList<Mark> marks_;
  std::vector<std::shared_ptr<StreamMark>> others_;
};

}  // namespace ferry::gpu
