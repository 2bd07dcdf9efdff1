// The arguments of the kernel that makes many short copies at once.
#pragma once
#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

// The first two pack the user's buffer, and the last two wait for their data.
enum class FusedKind : std::uint8_t {
  put,     // into a slot of a peer's mailbox, and then sets each segment's flag to `token`
  put_ll,  // into pinned memory
  unpack,
  get,  // out of a slot of this rank's mailbox
  get_ll,
};

// LL, as NCCL calls it, is for data that crosses PCIe, where a fence or a second read costs a round trip.
// Each 8-byte word starts as 0, and is written once: four bytes of data, then a flag. A line is two words.
// The flag's upper bits count the bytes of data in its line, so a reader need not know how many will come.
constexpr std::uint64_t ll_flag = std::uint64_t{1} << 32U;
constexpr unsigned ll_count_shift = 33;
constexpr std::uint32_t ll_line_data = 8;

struct LlLine {
  static FERRY_ANYWHERE constexpr LlLine of(std::uint64_t data, std::uint64_t count) {
    return {(data & (ll_flag - 1)) | ll_flag | count << ll_count_shift, data >> 32U | ll_flag};
  }
  FERRY_ANYWHERE constexpr bool is_written() const { return (low & high & ll_flag) != 0; }
  FERRY_ANYWHERE constexpr std::uint64_t data() const { return (low & (ll_flag - 1)) | high << 32U; }
  FERRY_ANYWHERE constexpr std::uint32_t count() const {
    return static_cast<std::uint32_t>(low >> ll_count_shift);
  }

  std::uint64_t low = 0, high = 0;
};

struct FusedJob {
  FERRY_ANYWHERE constexpr bool waits() const { return kind >= FusedKind::get; }

  std::uint64_t user;    // its first byte, unless there is a cursor
  std::uint64_t packed;  // in a mailbox, the flags lie before it
  std::uint64_t token;   // no other data equals it
  std::uint32_t bytes;
  FusedKind kind;
  std::uint8_t width;   // of a unit, as in CopyJob, but bytes may be left over at the end
  std::uint8_t cursor;  // its index plus 1, or 0 for a contiguous buffer
  bool is_local;  // the user's buffer is this GPU's own memory, which all others reach through its cache
};

// One whose user's end is yet to be filled in.
constexpr FusedJob fused_job(FusedKind kind, std::uint64_t packed, std::size_t bytes,
                             std::uint64_t token = 0) {
  return {0, packed, token, static_cast<std::uint32_t>(bytes), kind, 0, 0, false};
}

// A block of threads copies one segment. Both ends of a slot work these out alike.
FERRY_ANYWHERE constexpr std::uint32_t segment_bytes_of(FusedKind kind, std::size_t bytes) {
  if (kind == FusedKind::put_ll || kind == FusedKind::get_ll) return block_threads * ll_line_data;
  return bytes <= 1U << 17U ? 4096 : 16384;
}
constexpr std::uint32_t flag_bytes = 8;

// What each block writes to pinned memory as it ends.
enum class Outcome : std::uint32_t { pending, done, undone };

// Each block starts by counting itself here, in GPU memory. It does nothing if the launch was cancelled
// first.
struct alignas(8) Admission {
  std::uint32_t cancelled, blocks;
};

struct FusedHeader {
  std::uint64_t admission, outcomes;
  std::uint64_t stops;     // a 32-bit word for each job, which the host sets to end its wait
  std::uint64_t patience;  // in nanoseconds; a block that has waited so long ends undone
};

template <unsigned Jobs, unsigned Cursors>
struct FusedJobs {
  static constexpr unsigned most_jobs = Jobs, most_cursors = Cursors;
  FusedHeader header;
  std::uint16_t end_block[Jobs];  // the largest number where there is no job
  FusedJob jobs[Jobs];
  Cursor cursors[Cursors > 0 ? Cursors : 1];
};

// Short arguments and short code each make a launch quicker. 4 KiB is the most that every driver takes.
using FewFusedJobs = FusedJobs<16, 0>;
using ManyFusedJobs = FusedJobs<64, 0>;
using TypedFusedJobs = FusedJobs<64, 14>;
static_assert(sizeof(TypedFusedJobs) <= 4096);

}  // namespace ferry::gpu
