// Many short copies in one launch, some of which wait for their data.
#pragma once
#include "gpu/kernels/copy.hpp"
#include "gpu/kernels/fused_job.hpp"

namespace ferry::gpu {

// The memory model, with the scope of the whole system. The simulator defines these too.
template <class Word>
FERRY_DEVICE Word load_acquire(std::uint64_t address);
template <class Word>
FERRY_DEVICE void store_relaxed(std::uint64_t address, Word value);
// Only a fence orders it.
template <class Unit>
FERRY_DEVICE void store_weak(std::uint64_t address, Unit value);
FERRY_DEVICE void release_fence();
// Among the threads of one GPU. Returns the earlier value.
FERRY_DEVICE std::uint64_t fetch_add(std::uint64_t address, std::uint64_t amount);
FERRY_DEVICE std::uint64_t nanoseconds();

// One block's part. Its first thread calls `begin`, and `poll` until that says yes. Then all call `copy`,
// with that thread's `bytes`, and once they have, the first calls `end`.
template <class Jobs>
class FusedBlock {
 public:
  FERRY_DEVICE FusedBlock(const Jobs& all, unsigned block) : all_(all), block_(block) {
    for (unsigned step = Jobs::most_jobs / 2; step > 0; step /= 2) {
      if (all.end_block[index_ + step - 1] <= block) index_ += step;
    }
    segment_ = block - (index_ == 0 ? 0 : all.end_block[index_ - 1]);
  }

  FERRY_DEVICE void begin() {
    const std::uint64_t before = fetch_add(all_.header.admission, std::uint64_t{1} << 32U);
    bytes = static_cast<std::uint32_t>(before) != 0 ? 0 : job().bytes;
    if (job().kind >= FusedKind::gated_upload) start_ = nanoseconds();
  }

  // The gate lies across PCIe, so a job that has a flag nearby seldom looks at it.
  FERRY_DEVICE bool poll() {
    constexpr unsigned polls_per_gate = 32;
    if (bytes == 0 || job().kind < FusedKind::gated_upload) return true;
    if (job().kind == FusedKind::get) {
      if (load_acquire<std::uint64_t>(flag()) == job().token) return true;
      if (++polls_ % polls_per_gate != 0) return false;
    }
    const auto gate = load_acquire<std::uint32_t>(all_.header.gates + index_ * sizeof(std::uint32_t));
    if (gate == 0 && nanoseconds() - start_ < all_.header.patience) return false;
    bytes = gate == gate_closed ? 0 : gate;
    return true;
  }

  FERRY_DEVICE void copy() const {
    const std::uint32_t first = segment_ * segment_bytes_of(job().bytes);
    if (first >= bytes) return;
    const std::uint32_t end = least(bytes, first + segment_bytes_of(job().bytes));
    const std::uint32_t whole = end & ~(job().width - 1U);
    switch (job().width) {
      case 16: copy_range<Unit16>(first, whole); break;
      case 8: copy_range<std::uint64_t>(first, whole); break;
      case 4: copy_range<std::uint32_t>(first, whole); break;
      case 2: copy_range<std::uint16_t>(first, whole); break;
      default: break;
    }
    copy_range<std::uint8_t>(job().width == 1 ? first : whole, end);
  }

  FERRY_DEVICE void end() const {
    if (bytes != 0) release_fence();
    if (bytes != 0 && job().kind == FusedKind::put) store_relaxed(flag(), job().token);
    store_relaxed(all_.header.outcomes + block_ * sizeof(Outcome),
                  static_cast<std::uint32_t>(bytes != 0 ? Outcome::done : Outcome::undone));
  }

  std::uint32_t bytes = 0;  // of the whole job, or 0 if this block is to copy nothing

 private:
  static FERRY_DEVICE std::uint32_t least(std::uint32_t a, std::uint32_t b) { return a < b ? a : b; }
  FERRY_DEVICE const FusedJob& job() const { return all_.jobs[index_]; }
  FERRY_DEVICE std::uint64_t flag() const { return job().packed - std::uint64_t{segment_ + 1} * flag_bytes; }

  FERRY_DEVICE std::uint64_t in_user_buffer(std::uint64_t position) const {
    std::uint64_t address = job().user + position;
    if (job().cursor != 0) resolve<1>(all_.cursors[job().cursor - 1], &position, &address);
    return address;
  }

  // A thread's loads are under way together.
  template <class Unit>
  FERRY_DEVICE void copy_range(std::uint32_t first, std::uint32_t end) const {
    constexpr unsigned units = most_units_per_thread;
    constexpr std::uint32_t step = block_threads * sizeof(Unit);
    const bool packs = job().kind <= FusedKind::put;
    for (std::uint32_t own = first + this_thread().index * std::uint32_t{sizeof(Unit)}; own < end;
         own += units * step) {
      std::uint64_t user[units] = {};
      Unit values[units] = {};
      FERRY_UNROLL
      for (unsigned i = 0; i < units; ++i) {
        if (own + i * step >= end) break;
        user[i] = in_user_buffer(own + i * step);
        values[i] = at<Unit>(packs ? user[i] : job().packed + own + std::uint64_t{i} * step);
      }
      FERRY_UNROLL
      for (unsigned i = 0; i < units; ++i) {
        if (own + i * step < end)
          store_weak(packs ? job().packed + own + std::uint64_t{i} * step : user[i], values[i]);
      }
    }
  }

  const Jobs& all_;
  unsigned block_, index_ = 0, segment_ = 0, polls_ = 0;
  std::uint64_t start_ = 0;
};

}  // namespace ferry::gpu
