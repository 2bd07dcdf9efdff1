// The thresholds, sizes, counts and times that were chosen for speed. Formats and facts of the hardware
// stay with the code that they describe.
#pragma once
#include <chrono>

#include "support/numbers.hpp"

namespace ferry::tuning {

// support/

struct BackoffRange {
  std::chrono::nanoseconds shortest, longest;
};
// Asking for memory in vain costs under a millisecond, and doing without it can cost far more.
constexpr BackoffRange resource_backoff{std::chrono::milliseconds(1), std::chrono::milliseconds(32)};
// A refusal to map seldom passes, and each try sends a message the slow way.
constexpr BackoffRange mapping_backoff{std::chrono::seconds(4), std::chrono::seconds(256)};
// The owner's thread may be held up in the driver, behind a kernel that waits for the asker.
constexpr std::chrono::seconds descriptor_patience{2};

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
constexpr unsigned polls_per_stream_query = 32768;
// Marks that nobody asks about would take ever more events, so the stream is asked after this many.
constexpr std::size_t marks_per_event_query = 256;
// Each block of a kernel that sets the flag itself pays for a fence, so larger launches go without.
constexpr unsigned most_signalling_blocks = 256;
// Asking the default stream would cost a small message a tenth more, so a later copy is taken for a wait.
constexpr std::uint64_t longest_small_copy_ticks = 100000;
// A larger copy is given longer, at a rate that PCIe reaches.
constexpr std::size_t copy_bytes_per_tick = 4;

// gpu/: fused copies

// A halo exchange seldom has more than two launches in flight.
constexpr std::size_t fused_lanes = 3;
// So many blocks are resident at once on any GPU for a cluster.
constexpr std::size_t most_fused_blocks = 512;
constexpr std::size_t most_queued_fused_copies = 256;
// A copy engine crosses PCIe sooner with more than this.
constexpr std::size_t largest_fused_host_copy = 8 * KiB;
// A waiting block looks at its clock only now and then.
constexpr std::chrono::microseconds fused_wait_slack{50};
// In a row, a millisecond apart.
constexpr unsigned errors_of_failed_gpu = 16;
// Several times what a cancelled launch has cost.
constexpr std::chrono::milliseconds shortest_fused_backoff{1};

// gpu/: slots

// Up to here a block of the usual size has a unit for each thread at most.
constexpr std::size_t bytes_for_small_slot_block = 4 * KiB;
constexpr std::chrono::seconds slot_wait_slack{1};

// gpu/: IPC mappings

// Bounds what the driver holds for us; the least recently used mapping goes first.
constexpr std::size_t most_imports = 1024;
// Unless memory is short, kernels that do not load after so many tries never will.
constexpr unsigned tries_to_load_kernels = 3;
// A close stalls every thread's copies, so up to this much freed memory waits for a pause in the messages.
constexpr std::size_t most_forgotten_bytes = 64 * MiB;
// A peer that allocates and frees this much in a loop could fill its GPU before the next sweep.
constexpr std::size_t forgotten_bytes_to_close_at_once = GiB;
// Once stale mappings have kept this many messages from their route, closing them is the cheaper.
constexpr unsigned most_refused_imports = 32;

// gpu/: detecting that ranks are time-sliced

constexpr double turn_microseconds = 140;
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
constexpr double kernel_microseconds = 6;
constexpr double shared_kernel_microseconds = 100;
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

// runtime/

// Spinning answers soonest, but a rank that shares its core must let the others run.
constexpr unsigned idle_rounds_before_yield = 512;
// A round stays short however much is in flight, so that its copies start and the caller looks up.
constexpr std::size_t tasks_per_round = 256, receives_per_round = 128, freed_requests_per_round = 16;
// Among many receives, each that is not looked at often costs a cache miss.
constexpr std::size_t late_receives_per_round = 8;
// What has come during a long pass over the tasks joins their batch, since starting one takes as long.
constexpr unsigned passes_per_round = 3;
constexpr std::uint64_t steps_of_long_pass = 40;
// More than the threads that a program has inside MPI at once.
constexpr unsigned request_shards = 16;
// Calls this close together soon end in a wait. Taking the lock between them would cost each a system call.
constexpr std::uint64_t ticks_between_calls_of_burst = 2000;
// The helper's naps double from the one to the other while nothing moves.
constexpr std::chrono::microseconds shortest_nap{20}, longest_nap{1000};
// With nothing in flight for this long it only patrols, for messages that nobody expects.
constexpr std::chrono::microseconds quiet_before_dormant{100000}, patrol_period{250000};
// If it may call MPI, it asks the network this often whether any of those is for a receive or a window.
constexpr std::chrono::microseconds network_patrol_period{50000};
// How soon a peer hears that memory which it maps was freed.
constexpr std::chrono::microseconds sweep_period{20000}, dormant_sweep_period{125000};
// So long without work counts as a pause in the messages.
constexpr std::chrono::microseconds pause_length{300000};

// staging/

// One chunk for each of download, transfer and upload.
constexpr std::size_t chunks_in_flight = 3;
// Larger blocks are mapped, and so cost nothing until they are written.
constexpr std::size_t largest_heap_block = 128 * KiB;
// Enough for a burst of large receives.
constexpr std::size_t most_spare_mappings = 256;

// transport/

// For each pair of a node's ranks, in each direction: about a hundred messages' descriptions.
constexpr std::size_t ring_bytes = 16 * KiB;
// A longer burst of control messages leaves in parts, so that the peer works on one while the next is
// written.
constexpr unsigned most_messages_in_burst = 8;
// A poll of the host MPI takes as long as several rounds.
constexpr unsigned rounds_per_host_poll = 16, rounds_per_idle_host_poll = 1024;
// In ticks. Asking whether a peer has died takes a system call.
constexpr std::uint64_t roll_call_period = 250'000'000;
constexpr std::size_t packets_per_round = 64;
// The ranks of a usual node agree in one step.
constexpr std::size_t agreement_radix = 8;
// A rank whose word is missing is asked this often whether it has skipped the agreement.
constexpr std::chrono::milliseconds agreement_patience{500};
constexpr unsigned polls_per_clock_reading = 64;
// A layout that would take the copy engines longer is better packed by a kernel.
constexpr double most_copy_engine_microseconds = 20;
// Through the device pool there are two copies, and on one GPU two turns, so it pays only this much later.
constexpr std::size_t device_pool_threshold_factor = 8;
// A rank's mailboxes take this share of its device pool, and one peer's at most so much.
constexpr std::size_t pool_share_of_mailboxes = 16, largest_mailbox = 2 * MiB;
// A longer message is quicker with one copy.
constexpr std::size_t largest_mailbox_message = 512 * KiB;
// Eager messages that wait in pinned memory for their receivers, and the slots that are kept ready for more.
constexpr std::size_t most_eager_slots = 256, most_cleared_slots = 16;
// What a peer may be asked to keep.
constexpr std::size_t most_tables = 1024, most_table_entries = 2 * MiB;
// Eight chunks overlap the two copies well; below 256 KiB a chunk's fixed cost outweighs that.
constexpr std::size_t shared_chunks = 8, least_shared_chunk = 256 * KiB, relayed_chunks_in_flight = 6;
// On one GPU each refill of the device pool costs two turns, so only the pool's size should bound them.
constexpr std::size_t device_chunks_in_flight = 64;
// A few times what a ring holds.
constexpr std::size_t ring_chunk_bytes = 128 * KiB;
// Enough to keep the link busy. Queueing more would only delay announcing what is ready.
constexpr std::size_t most_bytes_downloading = MiB;
// Each chunk costs the host MPI a rendezvous, which over TCP takes longer than copying 1 MiB does.
constexpr std::size_t network_chunks = 4, least_network_chunk = MiB;
// TCP carries this much without one. So such a tail fills the wait for the last, and shortens the last
// upload.
constexpr std::size_t network_tail = 60 * KiB;
// Far fewer than any MPI has tags. Those that nobody has answered hold memory for as long as that lasts.
constexpr std::size_t most_pipelines = 1024, most_unanswered_pipelines = 8;

// A sender whose chunks stall stages further ahead, about as fast as it can fill pageable memory.
constexpr std::uint64_t stalled_ticks_per_byte = 2;
// After so long it stops waiting for a tag, and hands the user's buffer back once all of that is staged.
constexpr std::uint64_t ticks_of_long_stall = 6'000'000;
// The rest of a longer gap between two polls is the sender's own absence, and no stall.
constexpr std::uint64_t most_ticks_between_polls = 1'000'000;

// transport/stream/

// The outbox takes this share of the device pool, and a slot at most that share of the outbox.
constexpr std::size_t pool_share_of_outbox = 2, outbox_share_of_slot = 2;
// Slots are freed this soon, so that their memory is used again while it is in the caches.
constexpr std::size_t slots_per_sweep = 16, slot_bytes_per_sweep = 4 * MiB;
// Longer data between nodes gains more from the pipeline than from not waiting for its stream.
constexpr std::size_t largest_proxied_slot = 256 * KiB;
// The proxies' thread naps for this share of the time since anything moved, and at least so long.
constexpr int quiet_per_proxy_nap = 16;
constexpr std::chrono::microseconds shortest_proxy_nap{5};
// A graph keeps its route, so it is worth waiting once for a peer to map the outbox.
constexpr std::chrono::seconds outbox_patience{2};
// For room, when the host has run far ahead of the GPUs.
constexpr std::chrono::milliseconds slot_room_patience{5};
// Copies wait for more to share their launch: until none has come for so many ticks, or there are so many.
constexpr std::uint64_t ticks_before_slot_launch = 80'000;
constexpr std::size_t most_queued_slot_copies = 128;
// On a time-sliced GPU the side stream costs as much as hundreds of launches. So once it has been needed, so
// many puts are each launched at once.
constexpr unsigned puts_after_displacement = 1024;
// A short send in a capture waits so long to hear whether its receiver captures too, and a captured slot for
// room.
constexpr std::chrono::milliseconds short_capture_patience{100};
// How often the watchdog looks: with slots in flight, with only graphs, and while it must free a stream.
constexpr std::chrono::microseconds watchdog_period{2000}, watchdog_graph_period{20000},
    watchdog_busy_period{100};
// A wait is taken for stuck after so long, if the other end's graph is gone. The GPU's health is asked as
// often.
constexpr std::chrono::seconds orphaned_wait_patience{1};

// p2p/

// MPI_Waitany looks at so many requests before it looks at all.
constexpr std::size_t requests_near_last = 64;
// A wait for host messages looks for tickets this seldom.
constexpr unsigned polls_per_ticket_watch = 32;
// Enough for a burst that is on its way. A longer wait must look at the other requests too.
constexpr unsigned polls_in_first_pass = 256;
// A burst this large is worth a round in its middle, which lets it overlap with its own transfers.
constexpr unsigned transfers_per_burst = 16;
constexpr std::size_t bytes_per_burst = 4 * MiB;
// About what the extra copy would cost, if a receive on `native` cannot go straight into the user's buffer.
constexpr std::chrono::microseconds native_receive_patience{20};

// coll/

// An agreement across nodes costs more, so calls must be larger to be worth one.
constexpr std::size_t threshold_factor_across_nodes = 4;
// This many small blocks make a large call.
constexpr std::size_t many_blocks = 128;
// Once so many calls of a kind have had only host buffers, a quarter as many go without an agreement, up to
// `calls_per_habit_check`. One of them that has a GPU buffer is staged whole, so calls known to be long
// agree.
constexpr unsigned host_calls_per_skipped_agreement = 4;
constexpr std::size_t most_bytes_without_agreement = MiB;
// Neighbourhood calls across nodes agree this often in a row, and then only once in so many.
constexpr unsigned calls_to_form_habit = 8, calls_per_habit_check = 64;
// One chunk for each stage between nodes; smaller ones cost more in control messages than they hide.
constexpr std::size_t collective_chunks = 4, least_collective_chunk = 256 * KiB;
// Keeps a network busy without flooding the host MPI.
constexpr std::size_t moves_in_flight = 32;
// For one larger block the driver's own copy is the quicker.
constexpr std::size_t largest_lone_block_for_kernel = MiB;
constexpr std::chrono::milliseconds error_ticket_head_start{200};
// How long Ferry waits before it goes on without what it waits for.
constexpr std::chrono::seconds nccl_start_patience{90}, error_notice_patience{2},
    head_start_without_helper{2};
// Ranks are seldom further apart than this, unless one waits for the other.
constexpr std::chrono::milliseconds launch_request_patience{20};
// An enqueued call asks the others' helpers to answer after the first. If it may be in their way, it asks
// them to give it up after the second, or in a capture, where that is an error, after the third.
constexpr std::chrono::microseconds statement_patience{100};
constexpr std::chrono::milliseconds enqueued_call_patience{200}, captured_call_patience{5000};
// A refusal is kept so long for a call that this rank may never make.
constexpr std::chrono::seconds refusal_lifetime{60};

// rma/

// After so long an origin names the likely cause.
constexpr std::chrono::seconds target_patience{10};
// Bounds the memory of a burst, at the origin and at its targets.
constexpr std::size_t most_rma_operations = 1024;
// A window's staged calls may hold this share of the pinned pool before they are completed.
constexpr std::size_t pool_share_of_staged_rma = 4;

// mpi/

// How often the monitor saves the timeline, and looks for calls that have waited too long.
constexpr std::chrono::milliseconds monitor_period{100};
// A rank that is told to end waits so long for its timeline, and one that aborts for those of all.
constexpr std::chrono::milliseconds time_to_save_timeline = 3 * monitor_period;

// A full backlog of sends that has not moved for so long takes as many again.
constexpr std::chrono::milliseconds backlog_patience{2000}, backlog_patience_before_blocking{100};
// Before MPI_Init says that some ranks may lack Ferry. Those of a larger job take longer to connect.
constexpr std::chrono::seconds start_up_patience(int ranks) { return std::chrono::seconds(5 + ranks / 1000); }

}  // namespace ferry::tuning
