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

// A thread's part of its block's work on one segment, in steps between which the threads meet. Each polls
// until it is not pending. If all were ready they `work`, and then each calls `end`.
//
// What the steps need is worked out first, since whatever follows the wait delays the program.
template <class Jobs>
class SlotSegment {
 public:
  FERRY_DEVICE SlotSegment(const Jobs& all, unsigned number) : all_(all) {
    const unsigned index = job_at(all.end_segment, number), thread = this_thread().index;
    const unsigned first_segment = index == 0 ? 0 : all.end_segment[index - 1],
                   segment = number - first_segment;
    job_ = all.jobs[index];
    const std::uint32_t length = slot_segment_bytes(job_.bytes);
    first_ = segment * length;
    end_ = job_.wanted <= first_ ? first_ : job_.wanted - first_ < length ? job_.wanted : first_ + length;

    unsigned flags = job_.readers;
    if constexpr (reduces) {
      if (job_.verb == SlotVerb::operand) flags = all.reduction.member_count;
      if (job_.verb == SlotVerb::operand && thread < flags) job_ = all.jobs[index + thread];
    }
    if (thread >= flags) return;
    const unsigned earlier_flags = puts() ? thread * (all.end_segment[index] - first_segment) : 0;
    if (job_.flags != 0) flag_ = job_.flags + (earlier_flags + segment) * sizeof(std::uint64_t);
    if (!job_.repeats && job_.party != 0 && (!puts() || thread == 0))
      ended_ = job_.party + offsetof(Party, ended) + segment;
  }

  // A thread polls one flag. Looking at its party takes a round trip to the host.
  FERRY_DEVICE Readiness poll(SlotWait& wait) const {
    if (flag_ == 0 || (puts() && !job_.repeats)) return Readiness::ready;
    const bool is_ready = (load_acquire(flag_) == job_.token) != puts();
    if (is_ready && wait.deadline != 0) tell(Waiting::no);
    if (is_ready || ++wait.polls % 256 != 0) return is_ready ? Readiness::ready : Readiness::pending;
    if (wait.deadline == 0) wait.deadline = nanoseconds() + all_.header.patience;
    // Another thread of the job may have said that its own wait is over.
    if (load_relaxed<std::uint32_t>(job_.party + offsetof(Party, waiting)) == 0) tell(Waiting::begun);
    if (load_relaxed<std::uint32_t>(job_.party + offsetof(Party, stopped)) != 0) return Readiness::stopped;
    if (nanoseconds() < wait.deadline) return Readiness::pending;
    tell(Waiting::given_up);
    return Readiness::stopped;
  }

  FERRY_DEVICE void work() const {
    if (first_ == end_) return;
    if constexpr (reduces) {
      if (job_.verb == SlotVerb::operand) return reduce(first_, end_);
    }
    Packing{job_.user, job_.packed, cursor_of(all_, job_.cursor), job_.width, puts()}.copy(
        first_, end_, all_.header.threads);
  }

  // A reader needs no fence, since it has had the values that it loaded.
  FERRY_DEVICE void end(bool worked) const {
    if ((flag_ | ended_) == 0) return;
    if (puts()) release_fence();
    if (worked && flag_ != 0 && (puts() || job_.repeats)) store_relaxed(flag_, puts() ? job_.token : 0);
    if (ended_ != 0) store_relaxed(ended_, std::uint8_t{1});
  }

 private:
  static constexpr bool reduces = std::is_same_v<Jobs, SlotReduction>;

  FERRY_DEVICE bool puts() const { return job_.verb == SlotVerb::put; }
  FERRY_DEVICE void tell(Waiting waiting) const {
    store_relaxed(job_.party + offsetof(Party, waiting), static_cast<std::uint32_t>(waiting));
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
  SlotJob job_{};  // of a reduction, the operand whose flag this thread has
  std::uint32_t first_ = 0, end_ = 0;
  std::uint64_t flag_ = 0, ended_ = 0;  // 0 if this thread has none
};

}  // namespace ferry::gpu
