// Which of the application's streams a thread's MPI calls follow.
#pragma once
#include <cstdint>

#include "gpu/device.hpp"
#include "gpu/wait_stopwatch.hpp"

namespace ferry::gpu {

// A stream's handle, or this.
inline void* const no_stream = reinterpret_cast<void*>(~std::uintptr_t{0});

// Both are safe in any thread. `follow_stream` returns the one before.
void* follow_stream(void* stream);
void* followed_stream();
// Whether it is the legacy default stream, which all threads share.
bool is_default_stream(const void* stream);

// The work that one of the application's own streams held at some moment.
class StreamMark {
 public:
  // A per-thread default stream is taken to be `buffers`'s.
  StreamMark(void* stream, Context& buffers);
  StreamMark(const StreamMark&) = delete;
  StreamMark& operator=(const StreamMark&) = delete;
  ~StreamMark();

  // Whether it serves for a buffer in that context.
  bool covers(const Context& buffers) const { return !per_thread_ || context_ == &buffers; }
  // Throws if the GPU has failed.
  bool reached();

 private:
  bool per_thread_;
  Context* context_;
  EventHandle* event_;
  bool reached_ = false;
  WaitStopwatch stopwatch_;
};

}  // namespace ferry::gpu
