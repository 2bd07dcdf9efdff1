// Reports, timelines and ranges for the vendor's profiler.
#pragma once
#include "runtime/job.hpp"
#include "support/profile.hpp"

namespace ferry::mpi {

// Both are collective. Rank 0's settings say what is wanted.
void begin_observing(const Job& job);
void end_observing(const Job& job);

// Whether a call needs a CallSpan.
inline constinit std::atomic<bool> calls_have_spans{false};

// One MPI call on the timeline, and in Nsight.
class CallSpan : Immovable {
 public:
  explicit CallSpan(const char* call) {
    if (active_profile.load(std::memory_order_relaxed) != nullptr) latest_call = call;
    if (calls_have_spans.load(std::memory_order_relaxed)) begin(call);
  }
  ~CallSpan() {
    if (call_ != nullptr) end();
  }

 private:
  [[gnu::noinline]] void begin(const char* call) noexcept;
  [[gnu::noinline]] void end() noexcept;

  const char* call_ = nullptr;
  Ticks start_ = 0;
};

}  // namespace ferry::mpi
