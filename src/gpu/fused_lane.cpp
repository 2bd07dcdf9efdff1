#include "gpu/fused_lane.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/platform.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {

FusedLane::FusedLane(const Resources& resources) : has_(resources) {
  has_.words->admission = {};
  move_admission(Stage::clearing, sizeof(Admission));
  moving_.wait();
  stage_ = Stage::idle;
}

bool FusedLane::has_waiting_copies() const {
  return busy() && std::any_of(copies_.begin(), copies_.begin() + count_,
                               [](const FusedCopy* copy) { return copy != nullptr && copy->waits(); });
}

template <class Jobs>
std::size_t FusedLane::launch_as(std::span<FusedCopy* const> copies) {
  const std::chrono::nanoseconds patience = settings().kernel_wait;
  Jobs all;
  all.header = {has_.admission, address_of(&has_.words->outcomes), address_of(&has_.words->stops),
                static_cast<std::uint64_t>(patience.count())};
  std::ranges::fill(all.end_block, UINT16_MAX);
  std::uint8_t cursors = 0;
  count_ = blocks_ = blocks_ended_ = 0;
  mark_ = 0;
  for (FusedCopy* copy : copies.first(std::min<std::size_t>(copies.size(), Jobs::most_jobs))) {
    if (blocks_ + copy->blocks() > tuning::most_fused_blocks ||
        (copy->cursor && cursors == Jobs::most_cursors))
      break;
    all.jobs[count_] = copy->job;
    if (copy->cursor) all.cursors[cursors] = *copy->cursor;
    all.jobs[count_].cursor = copy->cursor ? ++cursors : 0;
    copy->state_ = FusedCopy::State::running;
    mark_ = std::max(mark_, copy->mark_);
    copy->lane_ = this;
    copy->whole_ = true;
    copy->next_block_ = blocks_;
    copy->end_block_ = blocks_ += copy->blocks();
    all.end_block[count_] = static_cast<std::uint16_t>(blocks_);
    copies_[copy->index_ = count_++] = copy;
  }
  std::fill_n(has_.words->outcomes.begin(), blocks_, Outcome::pending);
  std::fill_n(has_.words->stops.begin(), count_, 0);
  const Current current(has_.context->checked());
  if (EventHandle* const event = has_.context->default_stream().event_of(mark_))
    device().wait_for(event, has_.stream);
  has_.context->kernels().fused(all, blocks_, has_.stream);
  stage_ = Stage::running;
  due_ = Clock::now() + patience +
         (copies_[0]->waits() ? patience + tuning::fused_wait_slack : std::chrono::nanoseconds());
  return count_;
}

std::size_t FusedLane::launch(std::span<FusedCopy* const> copies, Backoff& backoff) noexcept try {
  const auto has_cursor = [](const FusedCopy* copy) { return copy->cursor.has_value(); };
  backoff_ = &backoff;
  if (std::ranges::any_of(copies, has_cursor)) return launch_as<TypedFusedJobs>(copies);
  return copies.size() <= FewFusedJobs::most_jobs ? launch_as<FewFusedJobs>(copies)
                                                  : launch_as<ManyFusedJobs>(copies);
} catch (...) {
  give_up_copies();
  backoff.begin();
  return count_;
}

void FusedLane::stop(const FusedCopy& copy) const {
  std::atomic_ref(has_.words->stops[copy.index_]).store(1, std::memory_order_relaxed);
}

void FusedLane::stop_waiting() {
  for (FusedCopy* copy : std::span(copies_).first(count_)) {
    if (copy != nullptr) copy->stop();
  }
}

Outcome FusedLane::outcome_of(unsigned block) const {
  return std::atomic_ref(has_.words->outcomes[block]).load(std::memory_order_acquire);
}

void FusedLane::finish(FusedCopy& copy, bool done) {
  copy.state_ = done ? FusedCopy::State::done : FusedCopy::State::undone;
  copies_[copy.index_] = nullptr;
}

void FusedLane::give_up_copies() {
  for (FusedCopy* copy : std::span(copies_).first(count_)) {
    if (copy != nullptr) finish(*copy, false);
  }
}

void FusedLane::collect_outcomes() {
  while (blocks_ended_ < blocks_ && outcome_of(blocks_ended_) != Outcome::pending) ++blocks_ended_;
  if (blocks_ended_ > 0) has_.context->default_stream().note_reached(std::exchange(mark_, 0));
  for (FusedCopy* copy : std::span(copies_).first(count_)) {
    if (copy == nullptr) continue;
    for (; copy->next_block_ < copy->end_block_; ++copy->next_block_) {
      const Outcome outcome = outcome_of(copy->next_block_);
      if (outcome == Outcome::pending) break;
      copy->whole_ = copy->whole_ && outcome == Outcome::done;
    }
    if (copy->next_block_ == copy->end_block_) finish(*copy, copy->whole_);
  }
}

void FusedLane::move_admission(Stage stage, std::size_t bytes) {
  const Rows::End on_host{address_of(&has_.words->admission)};
  const Rows::End on_gpu{has_.admission};
  const bool uploads = stage != Stage::counting;
  BatchedStream& stream = *(uploads ? has_.upload : has_.download);
  stage_ = stage;
  moving_.add(stream,
              stream.add(uploads ? Rows{on_host, on_gpu, bytes} : Rows{on_gpu, on_host, bytes}, uploads));
  stream.submit();
}

// If no block has been counted once the cancellation is on the GPU, none will touch its copy's memory.
void FusedLane::follow_cancellation() {
  if (!moving_.done()) return;
  if (stage_ == Stage::cancelling) return move_admission(Stage::counting, sizeof(Admission));
  if (stage_ == Stage::clearing) {
    earlier_blocks_ = 0;
    stage_ = Stage::idle;
    return;
  }
  if (stage_ == Stage::counting && has_.words->admission.blocks == earlier_blocks_) {
    give_up_copies();
    backoff_->begin();
  }
  stage_ = Stage::cancelled;
  if (blocks_ended_ < blocks_) return ask_driver();
  has_.words->admission = {};
  move_admission(Stage::clearing, sizeof(Admission));
}

// A kernel that has failed reports nothing. Its error stays, unlike one that is about the question alone.
void FusedLane::ask_driver() {
  if (Clock::now() < due_) return;
  due_ = Clock::now() + tuning::shortest_fused_backoff;
  try {
    const Current current(has_.context->checked());
    device().idle(has_.stream, "copying GPU memory");
    errors_ = 0;
  } catch (const Error&) {
    if (++errors_ < tuning::errors_of_failed_gpu) return;
    give_up_copies();
    stage_ = Stage::broken;
  }
}

// The clock is read first, so that a thread which was away takes no launch for late.
void FusedLane::poll() noexcept try {
  if (!busy()) return;
  const bool late = Clock::now() > due_;
  collect_outcomes();
  if (stage_ != Stage::running) return follow_cancellation();
  if (blocks_ended_ == blocks_) {
    earlier_blocks_ += blocks_;
    stage_ = Stage::idle;
  } else if (late && blocks_ended_ > 0) {
    ask_driver();
  } else if (late) {
    has_.words->admission.cancelled = UINT32_MAX;
    move_admission(Stage::cancelling, sizeof(Admission::cancelled));
  }
} catch (...) {
  stage_ = stage_ == Stage::clearing ? Stage::broken : Stage::cancelled;
}

}  // namespace ferry::gpu
