#pragma once
#include "gpu/kernels/packing.hpp"
#include "gpu/kernels/reduce.hpp"
#include "gpu/kernels/slot_job.hpp"

namespace ferry::gpu {

enum class Readiness { pending, ready, stopped };

// One thread's.
struct SlotWait {
  unsigned polls = 0;
  std::uint64_t deadline = 0;
};

// A block's work on one segment, in steps between which its threads meet. Each polls until it is not pending.
// If all were ready they `work`, and then each calls `end`.
template <class Jobs>
class SlotSegment {
 public:
  FERRY_DEVICE SlotSegment(const Jobs& all, unsigned number)
      : all_(all), job_(&all.jobs[job_at(all.end_segment, number)]) {
    segment_ = number - (job_ == all.jobs ? 0 : all.end_segment[job_ - all.jobs - 1]);
  }

  // A thread polls one flag. Looking at its party takes a round trip to the host.
  FERRY_DEVICE Readiness poll(SlotWait& wait) const {
    const bool puts = job_->verb == SlotVerb::put;
    if (!has_flag() || (puts && !job_->repeats)) return Readiness::ready;
    const bool is_ready = (load_acquire(flag()) == own_job().token) != puts;
    if (is_ready && wait.deadline != 0) tell(Waiting::no);
    if (is_ready || ++wait.polls % 256 != 0) return is_ready ? Readiness::ready : Readiness::pending;
    if (wait.deadline == 0) wait.deadline = nanoseconds() + all_.header.patience;
    // Another thread of the job may have said that its own wait is over.
    if (load_relaxed<std::uint32_t>(own_job().party + offsetof(Party, waiting)) == 0) tell(Waiting::begun);
    if (load_relaxed<std::uint32_t>(own_job().party + offsetof(Party, stopped)) != 0)
      return Readiness::stopped;
    if (nanoseconds() < wait.deadline) return Readiness::pending;
    tell(Waiting::given_up);
    return Readiness::stopped;
  }

  FERRY_DEVICE void work() const {
    const std::uint32_t length = slot_segment_bytes(job_->bytes), first = segment_ * length;
    if (first >= job_->wanted) return;
    const std::uint32_t end = job_->wanted - first < length ? job_->wanted : first + length;
    if constexpr (reduces) {
      if (job_->verb == SlotVerb::operand) return reduce(first, end);
    }
    Packing{job_->user, job_->packed, cursor_of(all_, job_->cursor), job_->width, job_->verb == SlotVerb::put}
        .copy(first, end, all_.header.threads);
  }

  // A reader needs no fence, since it has had the values that it loaded.
  FERRY_DEVICE void end(bool worked) const {
    const unsigned thread = this_thread().index;
    if (thread >= flag_count()) return;
    const bool puts = job_->verb == SlotVerb::put;
    if (puts) release_fence();
    if (worked && has_flag() && (puts || job_->repeats)) store_relaxed(flag(), puts ? job_->token : 0);
    if (!job_->repeats && own_job().party != 0 && (!puts || thread == 0))
      store_relaxed(own_job().party + offsetof(Party, ended) + segment_, std::uint8_t{1});
  }

 private:
  static constexpr bool reduces = std::is_same_v<Jobs, SlotReduction>;

  FERRY_DEVICE unsigned flag_count() const {
    if constexpr (reduces) {
      if (job_->verb == SlotVerb::operand) return all_.reduction.member_count;
    }
    return job_->readers;
  }
  FERRY_DEVICE const SlotJob& own_job() const {
    return job_[reduces && job_->verb == SlotVerb::operand ? this_thread().index : 0];
  }
  FERRY_DEVICE bool has_flag() const { return this_thread().index < flag_count() && own_job().flags != 0; }
  FERRY_DEVICE std::uint64_t flag() const {
    const unsigned reader = job_->verb == SlotVerb::put ? this_thread().index : 0;
    return own_job().flags + (reader * segments_of(job_->bytes) + segment_) * sizeof(std::uint64_t);
  }
  FERRY_DEVICE void tell(Waiting waiting) const {
    store_relaxed(own_job().party + offsetof(Party, waiting), static_cast<std::uint32_t>(waiting));
  }

  template <class T, unsigned Lanes>
  FERRY_DEVICE void reduce_elements(std::uint64_t first, std::uint64_t end) const {
    FERRY_ROLLED
    for (first += std::uint64_t{this_thread().index} * Lanes; first < end;
         first += std::uint64_t{all_.header.threads} * Lanes)
      reduce_lanes<T, Lanes>(all_.reduction, first);
  }

  // The last element may lack its padding.
  FERRY_DEVICE void reduce(std::uint32_t first_byte, std::uint32_t end_byte) const {
    const auto visit = [&](auto element) {
      using T = typename decltype(element)::Type;
      constexpr unsigned lanes = decltype(element)::lanes;
      const std::uint64_t first = first_byte / sizeof(T), end = (end_byte + sizeof(T) - 1) / sizeof(T);
      const std::uint64_t packed_end = all_.reduction.packed_end;
      const std::uint64_t middle = packed_end < first ? first : packed_end < end ? packed_end : end;
      if constexpr (lanes > 1) reduce_elements<T, lanes>(first, middle);
      reduce_elements<T, 1>(middle, end);
    };
    const Number number = all_.reduction.arithmetic.number;
    number <= last_narrow ? visit_narrow(number, visit) : visit_wide(number, visit);
  }

  const Jobs& all_;
  const SlotJob* job_;
  unsigned segment_ = 0;
};

}  // namespace ferry::gpu
