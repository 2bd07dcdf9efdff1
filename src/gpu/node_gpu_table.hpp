// What the ranks of a node tell each other about the GPUs that they use.
#pragma once
#include <chrono>
#include <cstdint>
#include <vector>

#include "support/mapping.hpp"

namespace ferry::gpu {

constexpr std::size_t gpu_table_bytes_per_rank = 128;

void join_gpu_table(Mapping table, std::size_t local_rank);
void publish_gpu(std::uint64_t gpu, bool under_mps);

// Processes that share a GPU are time-sliced, unless MPS serves them all: they take turns on its compute
// engine, at about 140 us a turn. All ranks read the same table, so they agree. A rank counts from its first
// MPI call with a buffer on that GPU, and nothing is known until a second rank has made one on any.
enum class Sharing { unknown, time_sliced, concurrent };
Sharing sharing_of(std::uint64_t gpu);
// That of this rank's GPUs: time-sliced if any is.
Sharing own_sharing();
// Those that this rank has used, and those that any has.
std::vector<std::uint64_t> own_gpus();
std::vector<std::uint64_t> gpus_of_node();
const char* name_of(Sharing sharing);

// A turn costs nothing while only one of them has work for the GPU, so that is measured.

// Says that a device copy waited for its turn.
void report_wait_for_turn(std::chrono::nanoseconds wait);
// Whether a rank has lately waited for a turn on this GPU.
bool ranks_take_turns(std::uint64_t gpu);

// While a launch of this rank's is held up, a copy within its GPU may be too, since that takes a kernel.
void publish_no_room(bool holds);
bool may_have_no_room(std::uint64_t gpu);

// How many ranks use this GPU, or may yet, as they have used none. It needs no lock.
unsigned most_users_of(std::uint64_t gpu);

// Whether another rank has worked on this GPU, under MPS or not.
bool shared_with_other_ranks(std::uint64_t gpu);

}  // namespace ferry::gpu
