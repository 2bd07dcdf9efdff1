// Where a host MPI departs from the standard, or from the others. Each names the versions that it was seen
// in. Work-rounds that take code have files of their own in this folder.
#pragma once
#include <mpi.h>

#include <cstddef>

// Any MPI may be behind the standard ABI, so there Ferry allows for both. Only this folder uses these.
#if defined(OPEN_MPI) || defined(MPI_ABI_VERSION)
#define FERRY_MAY_BE_OPEN_MPI 1
#else
#define FERRY_MAY_BE_OPEN_MPI 0
#endif
#if !defined(OPEN_MPI) || defined(MPI_ABI_VERSION)
#define FERRY_MAY_BE_MPICH 1
#else
#define FERRY_MAY_BE_MPICH 0
#endif

namespace ferry::compat {

// Without `osc pt2pt`, Open MPI 4 refuses a window in host memory on one rank, or without a single-copy
// transport. Debian leaves that out, and so does MPI_THREAD_MULTIPLE.
constexpr bool may_refuse_host_windows = FERRY_MAY_BE_OPEN_MPI;

// Open MPI 4 goes on polling for a communicator that has been split, so Ferry splits a copy; see
// `private_comm`.
constexpr bool polls_parents_of_communicators = FERRY_MAY_BE_OPEN_MPI;

// MPICH 4.0 knows a window by its communicator's context id and a count that the communicator keeps. So it
// confuses two windows whose communicators, one freed before the other was made, had the same id.
constexpr bool names_windows_by_context = FERRY_MAY_BE_MPICH;

// Open MPI 4 slows down quadratically once sends back up, so it must make progress between this many.
constexpr unsigned most_sends_without_progress = 64;

// Open MPI 4.1 also matches short messages on a node out of order once some 65,000 have backed up. A send of
// up to this size ends without being matched, unless the user has lowered the eager limit.
constexpr bool misorders_backlog = FERRY_MAY_BE_OPEN_MPI;
constexpr std::size_t most_backed_up_sends = 4096, usually_eager_bytes = 1024;

// Open MPI 4.1 crashes if a communicator is freed under a non-blocking collective.
constexpr bool collectives_need_communicator = FERRY_MAY_BE_OPEN_MPI;

// MPICH 4.0 grants a window's lock only inside its target's calls, even on a node.
constexpr bool locks_need_target = FERRY_MAY_BE_MPICH;

// MPICH 4.0 moves a file request only while that very request is tested.
constexpr bool file_requests_need_polling = FERRY_MAY_BE_MPICH;

// MPICH 4.0 completes the request of a put to a type with gaps while it still uses the origin's memory.
constexpr bool rma_requests_complete_early = FERRY_MAY_BE_MPICH;

// MPICH 4.0's flushes of all ranks can return before a result has come.
constexpr bool flush_all_returns_early = FERRY_MAY_BE_MPICH;

// MPICH 4.0 reads some blocks of a persistent collective as it is made, and not at each start.
constexpr bool persistent_collectives_read_early = FERRY_MAY_BE_MPICH;

// MPICH 4.0 fails an assertion if it runs out of context ids in the middle of MPI_Win_allocate, which takes
// so many.
constexpr std::size_t contexts_to_check_for_window = FERRY_MAY_BE_MPICH ? 2 : 0;

// MPICH 4.0 crashes if it is polled before it has had a communicator of all the job's processes.
constexpr bool polling_needs_world = FERRY_MAY_BE_MPICH;

// MPICH 4.0 unpacks each fragment of a message into a type with gaps by itself, and fails if one ends inside
// a predefined element. A sender cuts at whole elements only if its own type has gaps.
constexpr bool unpacks_whole_elements = FERRY_MAY_BE_MPICH;

// MPICH 4.0 refuses a fence inside another epoch at once. Open MPI 4's `osc sm` waits for the other ranks.
constexpr bool refuses_misplaced_fence = !FERRY_MAY_BE_OPEN_MPI;

// MPICH fails a broadcast on a rank that expects more than its root sends.
constexpr bool checks_broadcast_lengths = !FERRY_MAY_BE_OPEN_MPI;

// In every MPICH, the Fortran keys of window attributes are one more than the C keys.
constexpr int fortran_key_offset = FERRY_MAY_BE_MPICH;

}  // namespace ferry::compat
