// Where the ranks of a node post which GPU they use, so that each knows whether it shares one.
#pragma once
#include <cstdint>

#include "support/mapping.hpp"

namespace ferry::gpu {

constexpr std::size_t board_bytes_per_rank = sizeof(std::uint64_t);

void join_board(Mapping board, std::size_t local_rank);
void post_on_board(std::uint64_t gpu);
// Whether another rank has worked on this GPU. Their kernels then take turns, at 140 us a turn.
bool shared_with_other_ranks(std::uint64_t gpu);

}  // namespace ferry::gpu
