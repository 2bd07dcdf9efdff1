#pragma once
#include <thread>

#include "gpu/context.hpp"

namespace ferry::gpu {

// The default streams, which every context has, are taken to be those of `buffers`.
Context& context_of_stream(void* stream, Context& buffers);

// One of the program's streams, as it was at one of its MPI calls. It needs no lock.
class UserStream {
 public:
  UserStream(void* handle, Context& context)
      : handle_(static_cast<StreamHandle*>(handle)),
        context_(&context),
        thread_(handle == per_thread_stream() ? std::this_thread::get_id() : std::thread::id()) {
    const Capture now = capture();
    state_ = now.state;
    capture_id_ = now.id;
  }

  StreamHandle* handle() const { return handle_; }
  Context& context() const { return *context_; }
  bool is_capturing() const { return state_ == Capture::State::active; }
  bool is_barred() const { return state_ == Capture::State::barred; }
  // Other threads cannot name a per-thread default stream.
  bool is_shared() const { return thread_ == std::thread::id(); }
  bool is_in_reach() const { return is_shared() || thread_ == std::this_thread::get_id(); }

  Capture capture() const {
    const Current current(*context_);
    return device().capture_of(handle_);
  }
  // Whether work would still go where it would have gone then: to the GPU, or into the same graph.
  bool is_unchanged() const {
    const Capture now = capture();
    return now.state == state_ && now.id == capture_id_;
  }

  bool operator==(const UserStream&) const = default;

 private:
  StreamHandle* handle_;
  Context* context_;
  std::thread::id thread_;
  Capture::State state_ = Capture::State::none;
  std::uint64_t capture_id_ = 0;
};

}  // namespace ferry::gpu
