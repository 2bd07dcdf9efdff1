// The thresholds, sizes, counts and times that were chosen for speed. Formats and facts of the hardware
// stay with the code that they describe.
#pragma once
#include <chrono>

#include "support/numbers.hpp"

namespace ferry::tuning {

// gpu/: locating memory

// In ticks. A burst of calls on one host page asks the driver once; remapping the page takes far longer.
constexpr std::uint64_t host_page_lifetime = 32000;

// gpu/: pools

// Pinning costs by the byte, so the first message should not pay for the whole pool.
constexpr std::size_t largest_pinned_slab_bytes = 8 * MiB;
// Allocating waits for every running kernel, so the device pool grows seldom.
constexpr std::size_t largest_device_slab_bytes = 64 * MiB;
// Block tables are small, and should not cost a slab of the size that payloads need.
constexpr std::size_t small_device_slab_bytes = 2 * MiB;

// gpu/: streams and kernels

// A batch that crosses PCIe is cut here, so that the next stage can begin on its first part.
constexpr std::size_t pcie_batch_bytes = 256 * KiB;
// A stream's flag never tells of a failure, so the driver is asked now and then.
constexpr unsigned polls_per_stream_query = 4096;
// Marks that nobody asks about would take ever more events, so the stream is asked after this many.
constexpr std::size_t marks_per_event_query = 256;
// Each block of a kernel that sets the flag itself pays for a fence, so larger launches go without.
constexpr unsigned most_signalling_blocks = 256;
// Asking the default stream would cost a small message a tenth more, so a later copy is taken for a wait.
constexpr std::uint64_t longest_small_copy_ticks = 100000;
// A larger copy is given longer, at a rate that PCIe reaches.
constexpr std::size_t copy_bytes_per_tick = 4;

// gpu/: IPC mappings

// Bounds what the driver holds for us; the least recently used mapping goes first.
constexpr std::size_t most_imports = 1024;
// A close stalls every thread's copies, so up to this much freed memory waits for a pause in the messages.
constexpr std::size_t most_forgotten_bytes = 64 * MiB;
// A peer that allocates and frees this much in a loop could fill its GPU before the next sweep.
constexpr std::size_t forgotten_bytes_to_close_at_once = GiB;
// Once stale mappings have kept this many messages from their route, closing them is the cheaper.
constexpr unsigned most_refused_imports = 32;

// gpu/: detecting that ranks are time-sliced

// Half of a turn on the compute engine: a device copy that is this late has waited for one.
constexpr std::chrono::microseconds turn_grace{70};
// Slower than any GPU's memory, so that a long copy is not taken for a wait.
constexpr std::size_t device_bytes_per_nanosecond = 100;
// One wait proves little: any change of route can cause it.
constexpr int waits_to_back_off = 4;
// In lengths of the wait. Waits that lie further apart cost under 1% of the time.
constexpr std::int64_t most_gap_between_waits = 100;
// In lengths of the wait. The back-off doubles until trying copies again costs about 1% of the time.
constexpr std::int64_t first_backoff = 16, last_backoff = 512;
// One very long wait must not keep device copies off for long.
constexpr std::chrono::nanoseconds longest_backoff = std::chrono::seconds(1);

// layout/

// What the copy engines take for each call, and for each row, beyond the time for the bytes.
constexpr double microseconds_per_copy = 2.5, microseconds_per_row = 0.003;
// What a kernel costs: little on a GPU of the rank's own, a turn where ranks share one.
constexpr double kernel_microseconds = 6, shared_kernel_microseconds = 100;
// Beyond this, more threads add no parallelism, so each takes several units.
constexpr std::size_t threads_to_fill_a_gpu = 256 * KiB;
// Hides the two waits of each part of a copy through the host, and fits in a pinned slab.
constexpr std::size_t bounce_bytes = 4 * MiB;
// A copy between two scattered host buffers goes through this much stack, which stays in the cache.
constexpr std::size_t host_bounce_bytes = 16 * KiB;
// A flat table is faster to follow, and up to here stays within a constant factor of the datatype's size.
constexpr std::size_t most_blocks_to_flatten = 16;
// Each long step of a stride costs a question to the driver; more steps than this are taken for one array.
constexpr std::uint64_t most_steps_to_locate = 64;

}  // namespace ferry::tuning
