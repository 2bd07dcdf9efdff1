#include "team/moves.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/settings.hpp"
#include "team/showing.hpp"

namespace ferry::team {
namespace {

// The GPU that this rank's blocks for its mates lie on, if it can show them all; else 0.
std::uint64_t gpu_to_show(const Effort& effort, const Moves& moves) {
  const Team& team = effort.team();
  if (effort.context() == nullptr || effort.failed() || team.ipc_refused || !settings().allow_ipc) return 0;
  const auto fits = [&](const Block& block) {
    return !team.seat_of(block.peer) || can_show(block.buffer, effort.context());
  };
  return std::ranges::all_of(moves.out, fits) && std::ranges::all_of(moves.in, fits) ? effort.context()->gpu()
                                                                                     : 0;
}

// The other end's seat, if both ends take part.
std::optional<std::size_t> direct_partner(const Team& team, const Seating& seating, const Block& block) {
  const auto seat = team.seat_of(block.peer);
  return seat && seating.takes_part(*seat) && seating.takes_part(team.seat()) ? seat : std::nullopt;
}

// A caption gives the other end's seat, and the label.
std::vector<Exhibit> exhibits_of(const Team& team, const Seating& seating, const Moves& moves) {
  std::vector<Exhibit> exhibits;
  exhibits.reserve(moves.out.size() + moves.in.size());
  for (const bool incoming : {false, true}) {
    for (const Block& block : incoming ? moves.in : moves.out) {
      const auto other = direct_partner(team, seating, block);
      if (!other) continue;
      exhibits.push_back({{incoming, *other, narrow<std::uint64_t>(block.label)},
                          &block.buffer,
                          seating.worker_for(incoming == moves.senders_copy ? *other : team.seat())});
    }
  }
  return exhibits;
}

std::optional<gpu::BlockCopy> as_block_copy(const layout::Buffer& from, const layout::Buffer& to) {
  const gpu::BlockCopy copy{from.contiguous_start(), to.contiguous_start(), from.bytes()};
  return copy.from != 0 && copy.to != 0 && copy.aligned() ? std::optional(copy) : std::nullopt;
}

void launch_copies(std::vector<Sight>& sights, gpu::Context& context, gpu::Completion& completion) {
  const auto move_of = [](const Sight& sight) {
    const Caption& caption = sight.caption;
    return caption.is_output != 0 ? std::array{caption.first, sight.seat, caption.second}
                                  : std::array{sight.seat, caption.first, caption.second};
  };
  std::vector<const Sight*> order(sights.size());
  std::ranges::transform(sights, order.begin(), [](const Sight& sight) { return &sight; });
  std::ranges::sort(order, {},
                    [&](const Sight* sight) { return std::pair(move_of(*sight), sight->caption.is_output); });
  gpu::BatchedStream& lane = context.stream(gpu::Traffic::on_device);
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (order[i]->caption.is_output != 0) continue;
    const layout::Buffer& from = order[i]->mapped.buffer;
    if (i + 1 == order.size() || move_of(*order[i + 1]) != move_of(*order[i]) ||
        order[i + 1]->mapped.buffer.bytes() < from.bytes())
      throw Error(Fault::truncated, "a block is longer than its buffer");
    const layout::Buffer& to = order[i + 1]->mapped.buffer;
    // For one large block the driver's own copy is the quicker.
    const bool kernel_wins = order.size() > 2 || from.bytes() <= MiB;
    if (const auto block = as_block_copy(from, to); block && kernel_wins && context.kernels().available()) {
      completion.add(lane, lane.add(*block));
    } else {
      layout::copy({from}, {to}, from.bytes(), completion);
    }
  }
}

// Makes the moves that it can, and takes them off the lists.
Task<> move_directly(Effort& effort, Moves& moves) {
  Team& team = effort.team();
  co_await effort.vote(Scope::node, 0, gpu_to_show(effort, moves));
  const Seating seating(team);
  if (seating.workers().empty()) co_return;
  const std::vector<Exhibit> exhibits = exhibits_of(team, seating, moves);
  std::vector<Sight> sights;
  const bool shown = co_await show(effort, Scope::node, seating, exhibits, sights);
  if (!shown) co_return;
  gpu::Completion completion;
  if (!sights.empty()) effort.attempt([&] { launch_copies(sights, *effort.context(), completion); });
  co_await effort.end_of(completion);
  co_await effort.vote(Scope::node);
  for (std::vector<Block>* blocks : {&moves.out, &moves.in})
    std::erase_if(*blocks, [&](const Block& block) { return direct_partner(team, seating, block); });
}

}  // namespace

Task<> carry_out(Effort& effort, Moves& moves) {
  const Team& team = effort.team();
  if (team.mates().size() > 1) co_await move_directly(effort, moves);
  effort.took(Route::ipc, "one launch on each GPU, from buffer to buffer");
  if (moves.out.empty() && moves.in.empty()) co_return;
  effort.took(Route::pairwise, team.on_one_node() ? "some buffers cannot be mapped by a peer"
                                                  : "the ranks are on several nodes");
  if (team.size() == 1) effort.took(Route::self, "the rank is its own neighbour");
  co_await move_in_pairs(effort, moves);
}

}  // namespace ferry::team
