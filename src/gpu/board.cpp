#include "gpu/board.hpp"

#include <atomic>

namespace ferry::gpu {
namespace {

const Mapping* board = nullptr;
std::size_t own_place = 0;

std::atomic_ref<std::uint64_t> place(std::size_t rank) {
  return std::atomic_ref(reinterpret_cast<std::uint64_t*>(pointer_to(board->start()))[rank]);
}

}  // namespace

void join_board(Mapping mapping, std::size_t local_rank) {
  board = new Mapping(std::move(mapping));
  own_place = local_rank;
}

void post_on_board(std::uint64_t gpu) {
  if (board != nullptr) place(own_place).store(gpu, std::memory_order_relaxed);
}

bool shared_with_other_ranks(std::uint64_t gpu) {
  for (std::size_t rank = 0; board != nullptr && rank < board->bytes() / board_bytes_per_rank; ++rank) {
    if (rank != own_place && place(rank).load(std::memory_order_relaxed) == gpu) return true;
  }
  return false;
}

}  // namespace ferry::gpu
