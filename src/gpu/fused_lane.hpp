#pragma once
#include <span>

#include "gpu/batched_stream.hpp"
#include "gpu/fused_copy.hpp"
#include "support/backoff.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

// What a lane and its kernel tell each other, in pinned memory.
struct alignas(64) LaneWords {
  std::array<Outcome, tuning::most_fused_blocks> outcomes;
  std::array<std::uint32_t, ManyFusedJobs::most_jobs> stops;
  Admission admission;  // on its way to or from the GPU
};

// A stream that runs one launch of fused copies at a time, so that none waits behind another's wait.
//
// The program's kernels may leave the GPU no room, or keep the default stream busy, for long or until a
// message has come. So a launch that is late is cancelled, through the copy engines, which need no room.
class FusedLane : Immovable {
 public:
  struct Resources {
    Context* context;
    StreamHandle* stream;
    BatchedStream *upload, *download;
    LaneWords* words;
    Address admission;
  };

  explicit FusedLane(const Resources& resources);

  bool idle() const { return stage_ == Stage::idle; }
  bool busy() const { return stage_ != Stage::idle && stage_ != Stage::broken; }
  bool has_waiting_copies() const;
  // Whether it holds a launch that was late, or has failed.
  bool is_held_up() const { return stage_ > Stage::running; }
  // While idle. Launches as many as fit, from the first on, and returns how many that was. If the launch
  // fails or does not start in time, it begins the back-off.
  std::size_t launch(std::span<FusedCopy* const> copies, Backoff& backoff) noexcept;
  void poll() noexcept;
  void stop(const FusedCopy& copy) const;
  void stop_waiting();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage { idle, running, cancelling, counting, cancelled, clearing, broken };

  template <class Jobs>
  std::size_t launch_as(std::span<FusedCopy* const> copies);
  Outcome outcome_of(unsigned block) const;
  void collect_outcomes();
  void finish(FusedCopy& copy, bool done);
  void give_up_copies();
  void move_admission(Stage stage, std::size_t bytes);
  void follow_cancellation();
  void ask_driver();

  Resources has_;
  Stage stage_ = Stage::idle;
  std::array<FusedCopy*, ManyFusedJobs::most_jobs> copies_{};  // null once ended
  unsigned count_ = 0, blocks_ = 0, blocks_ended_ = 0, errors_ = 0;
  std::uint32_t earlier_blocks_ = 0;  // what the admission counted before this launch
  Completion moving_;
  std::uint64_t mark_ = 0;  // that the launch follows
  Backoff* backoff_ = nullptr;
  Clock::time_point due_;  // of the launch, and once that is cancelled, of a question to the driver
};

}  // namespace ferry::gpu
