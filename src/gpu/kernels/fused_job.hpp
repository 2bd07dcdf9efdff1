// The arguments of the kernel that makes many short copies at once.
#pragma once
#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

// The first two pack the user's buffer, and the last two wait.
enum class FusedKind : std::uint8_t {
  download,
  put,  // into a slot of a peer's mailbox; it sets each segment's flag to `token`
  upload,
  gated_upload,  // once the host has written the size to the job's gate
  get,           // out of a slot of this rank's mailbox, each segment once its flag is set
};

struct FusedJob {
  std::uint64_t user;    // its first byte, unless there is a cursor
  std::uint64_t packed;  // in a slot, the flags lie before it
  std::uint64_t token;   // no other data equals it
  std::uint32_t bytes;
  FusedKind kind;
  std::uint8_t width;   // of a unit, as in CopyJob, but bytes may be left over at the end
  std::uint8_t cursor;  // its index plus 1, or 0 for a contiguous buffer
};

// A block of threads copies one segment. Both ends of a slot work these out alike.
FERRY_ANYWHERE constexpr std::uint32_t segment_bytes_of(std::uint32_t bytes) {
  return bytes <= 1U << 17U ? 4096 : 16384;
}
constexpr std::uint32_t flag_bytes = 8;

// A gate starts as 0. This ends its job's wait, of either kind.
constexpr std::uint32_t gate_closed = UINT32_MAX;

// What each block writes to pinned memory as it ends.
enum class Outcome : std::uint32_t { pending, done, undone };

// Each block starts by counting itself here, in GPU memory. It does nothing if the launch was cancelled
// first.
struct alignas(8) Admission {
  std::uint32_t cancelled, blocks;
};

struct FusedHeader {
  std::uint64_t admission, outcomes, gates;
  std::uint64_t patience;  // in nanoseconds; a block that has waited so long ends undone
};

template <unsigned Jobs, unsigned Cursors>
struct FusedJobs {
  static constexpr unsigned most_jobs = Jobs, most_cursors = Cursors;
  FusedHeader header;
  std::uint16_t end_block[Jobs];  // the largest number where there is no job
  FusedJob jobs[Jobs];
  Cursor cursors[Cursors];
};

// Short arguments make a launch quicker, and 4 KiB is the most that every driver takes.
using FewFusedJobs = FusedJobs<8, 2>;
using ManyFusedJobs = FusedJobs<64, 14>;
static_assert(sizeof(ManyFusedJobs) <= 4096);

}  // namespace ferry::gpu
