#pragma once
#include <exception>
#include <map>
#include <vector>

#include "gpu/kernels.hpp"
#include "gpu/turn_timer.hpp"
#include "gpu/wait_stopwatch.hpp"
#include "support/mapping.hpp"
#include "support/small_list.hpp"

namespace ferry::gpu {

// Each has a stream of its own, so that they overlap. `ordered` is the default stream itself.
enum class Traffic { download, upload, on_device, ordered };
constexpr std::size_t traffic_kinds = 4;

// A stream, fed in batches. Work collects until `submit`, so that the copies of neighbouring
// messages merge and their kernels share a launch. Work within a batch runs in any order.
class BatchedStream {
 public:
  using Batch = std::uint64_t;

  // These two may give up the lock. Nothing else here does, but any thread may submit an open batch once the
  // lock is free. On a full GPU it makes do with the default stream, until the second finds room.
  BatchedStream(Context& context, Traffic traffic);
  void set_up() {
    if (setting_up_.is_due()) take_resources();
  }
  bool has_own_stream() const { return own_stream_ != nullptr; }

  // Each returns the batch that the work joined.
  Batch add(const Rows& rows, bool upload);
  Batch add(const CopyJob& job);
  Batch add(const BlockCopy& copy);
  Batch add(const ReduceJob& job);

  // A failure here is kept for `check_batch`.
  void submit() noexcept;
  // True once the GPU has let go of the memory of a submitted batch, even if it failed.
  bool finished(Batch batch) noexcept;
  // Throws if the batch failed.
  void check_batch(Batch batch) const;

 private:
  struct Copy {
    Rows rows;
    bool upload;
  };
  void take_resources();
  void choose_stream(bool is_idle);
  Batch joined(std::size_t bytes);
  // Returns whether the last of them will set the flag.
  bool launch_kernels();
  void ask_driver() noexcept;
  bool times_waits() const {
    return traffic_ == Traffic::ordered && active_profile.load(std::memory_order_relaxed) != nullptr;
  }

  Context& context_;
  Traffic traffic_;
  StreamHandle *own_stream_ = nullptr, *stream_ = legacy_stream();
  Retry setting_up_;
  std::vector<Copy> copies_;
  std::vector<CopyJob> jobs_;
  std::vector<BlockCopy> blocks_;
  std::vector<ReduceJob> reductions_;
  std::size_t open_bytes_ = 0;
  Batch submitted_ = 0;
  Batch finished_ = 0;
  Batch queued_ = 0;     // the last of which the driver may have some work
  Batch unflagged_ = 0;  // the last of those that will not set the flag
  std::map<Batch, std::exception_ptr> failures_;

  // The stream writes each batch's number here, which is far cheaper to poll than the driver.
  Mapping flag_;
  Address flag_on_device_ = 0;  // 0 if that does not work
  unsigned polls_ = 0;
  TurnTimer turn_timer_;
  WaitStopwatch stopwatch_;  // of the `ordered` stream
};

// Submits the open batch of every stream.
void submit_streams() noexcept;

// Work in flight on some streams. Destroying it waits, so that memory is never reused under a copy.
class Completion {
 public:
  Completion() = default;
  Completion(Completion&& other) noexcept : parts_(std::exchange(other.parts_, {})) {}
  Completion& operator=(Completion&& other) noexcept {
    std::swap(parts_, other.parts_);
    return *this;
  }
  ~Completion() { drain(); }

  void add(BatchedStream& stream, BatchedStream::Batch batch);
  // Both throw if the work failed, once all of it has ended.
  bool done();
  void wait();

 private:
  void drain() noexcept;
  struct Part {
    BatchedStream* stream = nullptr;
    BatchedStream::Batch first = 0, last = 0;
  };
  SmallList<Part> parts_;
};

}  // namespace ferry::gpu
