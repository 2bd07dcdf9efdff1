#include "team/showing.hpp"

#include <algorithm>

#include "route/letters.hpp"

namespace ferry::team {
namespace {

constexpr std::uint64_t refused_now = 1, refused_for_good = 2;

int job_rank_at(Team& team, std::size_t seat) { return team.job_rank(team.mates()[seat]); }

template <class Work>
std::uint64_t refusal_of(Effort& effort, const Work& work) {
  std::uint64_t refusal = 0;
  effort.attempt([&] {
    try {
      work();
    } catch (const route::Refusal& why) {
      refusal = why.lasting ? refused_for_good : refused_now;
    }
  });
  return refusal;
}

// The worker gets a letter whatever happens. It goes by the channel if it is long, or must follow a block
// table there.
std::uint64_t write_to_worker(Effort& effort, std::size_t worker, std::span<const Exhibit> exhibits) {
  route::Links& links = Effort::links();
  const int peer = job_rank_at(effort.team(), worker);
  const bool has_tables = std::ranges::any_of(exhibits, [&](const Exhibit& exhibit) {
    return exhibit.worker == worker && exhibit.buffer->layout().table();
  });
  if (has_tables) route::limit_tables(links, peer);
  Writer out = links.new_draft();
  const std::uint64_t refusal = refusal_of(effort, [&] {
    for (const Exhibit& exhibit : exhibits) {
      if (exhibit.worker != worker) continue;
      out.put(exhibit.caption);
      route::write_exposure(links, peer, *exhibit.buffer, out);
    }
  });
  if (refusal != 0 || effort.failed()) links.draft.clear();
  if (has_tables || !effort.team().ballot().pigeonholes().put(worker, links.draft))
    route::post_letter(links, peer, effort.team().id(), links.draft);
  return refusal;
}

std::uint64_t write_to_workers(Effort& effort, const Seating& seating, std::span<const Exhibit> exhibits) {
  const std::size_t own_seat = effort.team().seat();
  Pigeonholes& pigeonholes = effort.team().ballot().pigeonholes();
  pigeonholes.begin_round();
  if (!seating.takes_part(own_seat) || std::ranges::equal(seating.workers(), std::array{own_seat})) return 0;
  std::uint64_t refusal = 0;
  for (const std::size_t worker : seating.workers()) {
    if (worker != own_seat) refusal |= write_to_worker(effort, worker, exhibits);
  }
  pigeonholes.publish();
  Effort::links().channel.flush();
  return refusal;
}

std::uint64_t read_from_mate(Effort& effort, std::size_t seat, std::span<const std::byte> letter,
                             const route::Tables& tables, std::vector<Sight>& sights) {
  return refusal_of(effort, [&] {
    for (Reader in(letter); in.left() > 0;) {
      const auto caption = in.get<Caption>();
      sights.push_back({seat, caption,
                        route::read_exposure(Effort::links(), job_rank_at(effort.team(), seat), tables, in,
                                             SIZE_MAX, *effort.context())});
    }
  });
}

void see_own(std::size_t seat, std::span<const Exhibit> exhibits, std::vector<Sight>& sights) {
  for (const Exhibit& exhibit : exhibits) {
    if (exhibit.worker == seat) sights.push_back({seat, exhibit.caption, {{}, *exhibit.buffer}});
  }
}

}  // namespace

bool can_show(const layout::Buffer& buffer, const gpu::Context* context) {
  return std::ranges::all_of(buffer.runs(), [&](const layout::Run& run) {
    return run.memory.on_gpu() && run.memory.exportable && run.memory.context == context;
  });
}

Seating::Seating(Team& team) : worker_for_(team.mates().size(), absent) {
  const Ballot& ballot = team.ballot();
  for (std::size_t seat = 0; seat < worker_for_.size(); ++seat) {
    if (ballot.gpu_at(seat) == 0) continue;
    const auto same_gpu = std::ranges::find(workers_, ballot.gpu_at(seat),
                                            [&](std::size_t worker) { return ballot.gpu_at(worker); });
    worker_for_[seat] = same_gpu == workers_.end() ? workers_.emplace_back(seat) : *same_gpu;
  }
}

Task<bool> show(Effort& effort, Scope scope, const Seating& seating, std::span<const Exhibit> exhibits,
                std::vector<Sight>& sights) {
  Team& team = effort.team();
  const std::size_t own_seat = team.seat();
  Pigeonholes& pigeonholes = team.ballot().pigeonholes();
  std::uint64_t refusal = write_to_workers(effort, seating, exhibits);
  if (seating.worker_for(own_seat) == own_seat) sights.reserve(exhibits.size() * team.mates().size());
  co_await effort.gate_open();
  for (std::size_t seat = 0; seating.worker_for(own_seat) == own_seat && seat < team.mates().size(); ++seat) {
    if (seat == own_seat) see_own(seat, exhibits, sights);
    if (seat == own_seat || !seating.takes_part(seat)) continue;
    co_await Until([&] { return pigeonholes.published(seat); });
    std::optional<std::span<const std::byte>> body = std::span<const std::byte>();
    effort.catching([&] { body = pigeonholes.take(seat); });
    if (body) {
      if (refusal == 0) refusal = read_from_mate(effort, seat, *body, {}, sights);
      continue;
    }
    const int peer = job_rank_at(team, seat);
    std::optional<route::Letter> letter;
    co_await Until(
        [&] { return (letter = route::take_letter(Effort::links(), peer, team.id())).has_value(); });
    if (refusal == 0) refusal = read_from_mate(effort, seat, letter->body, *letter->tables, sights);
  }
  refusal = co_await effort.vote(scope, refusal);
  if ((refusal & refused_for_good) != 0) team.ipc_refused = true;
  co_return refusal == 0 && !effort.failed();
}

}  // namespace ferry::team
