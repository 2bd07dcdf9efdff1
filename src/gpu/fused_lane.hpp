#pragma once
#include <span>

#include "gpu/batched_stream.hpp"
#include "gpu/fused_copy.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

// What a lane and its kernel tell each other, in pinned memory.
struct alignas(64) LaneWords {
  std::array<Outcome, tuning::most_fused_blocks> outcomes;
  std::array<std::uint32_t, ManyFusedJobs::most_jobs> gates;
  Admission admission;  // on its way to or from the GPU
};

// A stream that runs one launch of fused copies at a time, so that none waits behind another's wait.
//
// The program's kernels may leave the GPU no room for long, or until a message has come. So a launch that is
// late is cancelled, through the copy engines, which need no room.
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
  // Whether a launch has lately failed, or found no room.
  bool backs_off() const { return stage_ > Stage::running || (backed_off_ && Clock::now() < backoff_until_); }
  // While idle. Launches as many as fit, from the first on, and returns how many that was.
  std::size_t launch(std::span<FusedCopy* const> copies) noexcept;
  void poll() noexcept;
  void open_gate(FusedCopy& copy);
  void close_gate(FusedCopy& copy);
  void stop_waiting();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage { idle, running, cancelling, counting, cancelled, clearing, broken };

  template <class Jobs>
  std::size_t launch_as(std::span<FusedCopy* const> copies);
  Outcome outcome_of(unsigned block) const;
  // Returns whether a copy is late, or the whole launch.
  bool collect_outcomes();
  void finish(FusedCopy& copy, bool done);
  void give_up_copies();
  void back_off();
  void move_admission(Stage stage, std::size_t bytes);
  void follow_cancellation();
  void ask_driver();

  Resources has_;
  Stage stage_ = Stage::idle;
  std::array<FusedCopy*, ManyFusedJobs::most_jobs> copies_{};  // null once ended
  unsigned count_ = 0, blocks_ = 0, blocks_ended_ = 0;
  std::uint32_t earlier_blocks_ = 0;  // what the admission counted before this launch
  Completion moving_;
  Clock::time_point due_, next_question_, backoff_until_;
  Clock::duration backoff_{};
  bool backed_off_ = false;
};

}  // namespace ferry::gpu
