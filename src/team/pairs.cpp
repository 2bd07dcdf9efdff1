#include <algorithm>

#include "route/letters.hpp"
#include "team/moves.hpp"

namespace ferry::team {
namespace {

// A ticket travels in a letter, so the host MPI matches nothing.
struct Slip {
  route::Ticket ticket;
  std::uint64_t failed;
};

// The moves of one direction, a window of them at a time. Both ends of every move take them in the
// order of distance and label, so the first that is unfinished anywhere is in both windows.
class Window {
 public:
  Window(std::span<const Block> blocks, Effort& effort) : waiting_(blocks), effort_(effort) {}

  // `begin` returns null if the block cannot start yet. Returns true when all are complete.
  template <class Begin>
  bool advance(const Begin& begin) {
    constexpr std::size_t most_open = 32;
    for (; open_.size() < most_open && !waiting_.empty(); waiting_ = waiting_.subspan(1))
      open_.push_back({&waiting_.front(), nullptr});
    for (Open& open : open_) {
      if (!open.transfer) open.transfer = begin(*open.block);
    }
    steps_taken += std::erase_if(open_, [&](const Open& open) {
      if (!open.transfer || !open.transfer->complete) return false;
      effort_.fail(open.transfer->failure);
      effort_.host_bytes += open.transfer->host_bytes;
      return true;
    });
    return open_.empty() && waiting_.empty();
  }

 private:
  struct Open {
    const Block* block;
    route::Exchange::Handle transfer;
  };
  std::span<const Block> waiting_;
  std::vector<Open> open_;
  Effort& effort_;
};

route::Exchange::Handle offer_block(Effort& effort, const Block& block) {
  route::Exchange& exchange = message::engine().exchange();
  const int peer = effort.team().job_rank(block.peer);
  route::Exchange::Handle transfer;
  effort.attempt([&] { transfer = exchange.offer(peer, block.buffer, {}); });
  if (!transfer) transfer = exchange.offer(peer, {}, {});
  const Slip slip{transfer->ticket, effort.failed()};
  route::post_letter(exchange.links(), peer, effort.team().id(), std::as_bytes(std::span(&slip, 1)));
  return transfer;
}

route::Exchange::Handle claim_block(Effort& effort, const Block& block) {
  route::Exchange& exchange = message::engine().exchange();
  const auto letter =
      route::take_letter(exchange.links(), effort.team().job_rank(block.peer), effort.team().id());
  if (!letter) return nullptr;
  const auto slip = Reader(letter->body).get<Slip>();
  if (slip.ticket.sender != effort.team().job_rank(block.peer))
    throw Error(Fault::peer, "a peer broke the protocol");
  if (slip.failed != 0) effort.fail_for_peer();
  if (slip.ticket.bytes > block.buffer.bytes())
    effort.fail(Fault::truncated, "a block is longer than its buffer");
  return exchange.claim(slip.ticket, 0, effort.failed() ? layout::Buffer() : block.buffer, {});
}

// Sorts the blocks, and returns those that are not this rank's own.
std::span<const Block> by_distance(std::vector<Block>& blocks, const Team& team, int direction) {
  std::ranges::sort(blocks, {}, [&](const Block& block) {
    return std::pair((direction * (block.peer - team.me()) + team.size()) % team.size(), block.label);
  });
  return std::span(blocks).subspan(narrow<std::size_t>(std::ranges::count(blocks, team.me(), &Block::peer)));
}

void copy_own_blocks(std::span<const Block> out, std::span<const Block> in, gpu::Completion& completion) {
  for (const Block& from : out) {
    const auto to = std::ranges::find(in, from.label, &Block::label);
    if (to == in.end() || to->buffer.bytes() < from.buffer.bytes())
      throw Error(Fault::truncated, "a block is longer than its buffer");
    layout::copy({from.buffer}, {to->buffer}, from.buffer.bytes(), completion);
  }
}

}  // namespace

Task<> move_in_pairs(Effort& effort, Moves& moves) {
  const std::span<const Block> out = by_distance(moves.out, effort.team(), 1);
  const std::span<const Block> in = by_distance(moves.in, effort.team(), -1);
  co_await effort.gate_open();
  gpu::Completion own;
  effort.attempt([&] {
    copy_own_blocks(std::span(moves.out).first(moves.out.size() - out.size()),
                    std::span(moves.in).first(moves.in.size() - in.size()), own);
  });
  Window sends(out, effort);
  Window receives(in, effort);
  co_await Until([&] {
    const bool sent = sends.advance([&](const Block& block) { return offer_block(effort, block); });
    return receives.advance([&](const Block& block) { return claim_block(effort, block); }) && sent;
  });
  co_await effort.end_of(own);
}

}  // namespace ferry::team
