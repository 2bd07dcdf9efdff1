// Many short copies in one launch, some of which wait for their data.
#pragma once
#include "gpu/kernels/fused_job.hpp"
#include "gpu/kernels/packing.hpp"

namespace ferry::gpu {

// One block's part, in steps between which its threads meet. All ask `is_ready` until it is true in each, or
// the first thread `gives_up`. So they `copy` or not, and the first says so with `end`.
template <class Jobs>
class FusedBlock {
 public:
  FERRY_DEVICE FusedBlock(const Jobs& all, unsigned block) : all_(all), block_(block) {
    index_ = job_at(all.end_block, block);
    job_ = all.jobs[index_];
    segment_ = block - (index_ == 0 ? 0 : all.end_block[index_ - 1]);
    const std::uint32_t length = segment_bytes_of(job_.kind, job_.bytes);
    first_ = segment_ * length;
    end_ = job_.bytes - first_ < length ? job_.bytes : first_ + length;
  }

  // Before all that, in the first thread.
  FERRY_DEVICE bool is_admitted() const {
    return static_cast<std::uint32_t>(fetch_add(all_.header.admission, std::uint64_t{1} << 32U)) == 0;
  }

  FERRY_DEVICE bool waits() const { return job_.waits(); }

  FERRY_DEVICE bool is_ready(LlLine& line) const {
    if (job_.kind == FusedKind::get) return this_thread().index != 0 || load_acquire(flag()) == job_.token;
    if (own_line() < end_ && !line.is_written())
      line = load_relaxed<LlLine>(job_.packed + std::uint64_t{2} * own_line());
    return own_line() >= end_ || line.is_written();
  }

  // Looking takes a round trip to the host, so it waits for several polls of that length, or many of a flag.
  FERRY_DEVICE bool gives_up() {
    if (++polls_ % (job_.kind == FusedKind::get ? 64 : 8) != 0) return false;
    if (deadline_ == 0) deadline_ = nanoseconds() + all_.header.patience;
    return load_relaxed<std::uint32_t>(all_.header.stops + index_ * sizeof(std::uint32_t)) != 0 ||
           nanoseconds() > deadline_;
  }

  FERRY_DEVICE void copy(const LlLine& line) const {
    if (job_.kind == FusedKind::put_ll) return put_line();
    if (job_.kind == FusedKind::get_ll) return get_line(line);
    packing().copy(first_, end_, block_threads);
  }

  FERRY_DEVICE void end(bool copied) const {
    if (copied && job_.kind != FusedKind::put_ll)
      job_.is_local&& job_.kind != FusedKind::put ? local_fence() : release_fence();
    if (copied && job_.kind == FusedKind::put) store_relaxed(flag(), job_.token);
    store_relaxed(all_.header.outcomes + block_ * sizeof(Outcome),
                  static_cast<std::uint32_t>(copied ? Outcome::done : Outcome::undone));
  }

 private:
  FERRY_DEVICE std::uint64_t flag() const { return job_.packed - std::uint64_t{segment_ + 1} * flag_bytes; }
  FERRY_DEVICE std::uint32_t own_line() const { return first_ + this_thread().index * ll_line_data; }

  FERRY_DEVICE Packing packing() const {
    return {job_.user, job_.packed, cursor_of(all_, job_.cursor), job_.width, job_.kind == FusedKind::put};
  }

  FERRY_DEVICE std::uint32_t room_in_line() const {
    return own_line() + ll_line_data <= end_ ? ll_line_data : own_line() < end_ ? end_ - own_line() : 0;
  }

  // Visits some bytes of this thread's line in the user's buffer, in the widest units that serve, with the
  // bit of the line's data where each lies.
  template <class Visit>
  FERRY_DEVICE void walk_line(std::uint32_t count, const Visit& visit) const {
    if (job_.width >= 8 && count == 8) return visit(std::uint64_t{}, packing().in_user_buffer(own_line()), 0);
    FERRY_ROLLED
    for (std::uint32_t at = 0; at < count;) {
      const bool is_word = job_.width >= 4 && at + 4 <= count;
      const std::uint64_t address = packing().in_user_buffer(own_line() + at);
      is_word ? visit(std::uint32_t{}, address, 8 * at) : visit(std::uint8_t{}, address, 8 * at);
      at += is_word ? 4 : 1;
    }
  }

  FERRY_DEVICE void put_line() const {
    const std::uint32_t count = room_in_line();
    std::uint64_t data = 0;
    walk_line(count, [&](auto unit, std::uint64_t address, unsigned bit) {
      data |= std::uint64_t{at<decltype(unit)>(address)} << bit;
    });
    if (count > 0) store_relaxed(job_.packed + std::uint64_t{2} * own_line(), LlLine::of(data, count));
  }

  FERRY_DEVICE void get_line(const LlLine& line) const {
    walk_line(line.count() < room_in_line() ? line.count() : room_in_line(),
              [&](auto unit, std::uint64_t address, unsigned bit) {
                store_weak(address, static_cast<decltype(unit)>(line.data() >> bit));
              });
  }

  const Jobs& all_;
  FusedJob job_{};
  unsigned block_, index_ = 0, segment_ = 0, polls_ = 0;
  std::uint32_t first_ = 0, end_ = 0;
  std::uint64_t deadline_ = 0;
};

}  // namespace ferry::gpu
