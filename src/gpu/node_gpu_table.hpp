// What the ranks of a node tell each other about the GPUs that they use.
//
// Processes that share a GPU take turns on its compute engine, at about 140 us a turn, unless MPS
// is running or only one of them has work for it. Whether they do is measured, not assumed.
#pragma once
#include <chrono>
#include <cstdint>

#include "support/mapping.hpp"

namespace ferry::gpu {

constexpr std::size_t gpu_table_bytes_per_rank = 2 * sizeof(std::uint64_t);

void join_gpu_table(Mapping table, std::size_t local_rank);
void publish_gpu(std::uint64_t gpu);
// Whether another rank has worked on this GPU.
bool shared_with_other_ranks(std::uint64_t gpu);

// Says that a device copy waited for its turn.
void report_wait_for_turn(std::chrono::nanoseconds wait);
// Whether a rank has lately waited for a turn on this GPU.
bool ranks_take_turns(std::uint64_t gpu);

}  // namespace ferry::gpu
