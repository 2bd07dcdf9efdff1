#include "collective/verdict.hpp"

namespace ferry::collective {
namespace {

constexpr std::uint64_t needs_ferry = 1, is_large = 2;
// This many small blocks make a large call.
constexpr std::size_t many_blocks = 128;

// A vote across nodes costs more.
std::size_t threshold(const team::Team* team) {
  return narrow<std::size_t>(team::Effort::terms().collective_threshold) *
         (team == nullptr || team->on_one_node() ? 1 : 4);
}

bool is_habitual(const Call& call, const team::Team& team) {
  return call.among_neighbours() && !team.on_one_node() && call.timing != Timing::persistent;
}

std::uint64_t opinion(const Call& call, const Shape& shape, const std::optional<Usage>& usage,
                      const team::Team& team) {
  if (!usage) return 0;
  const bool large = call.timing == Timing::nonblocking || is_habitual(call, team) ||
                     common_bytes(call, shape) || usage->largest_piece >= threshold(&team) ||
                     usage->bytes / many_blocks >= threshold(&team);
  return large ? needs_ferry | is_large : needs_ferry;
}

// A vote across all nodes would cost a halo exchange its locality. Either way is right for any
// memory, so once the verdict has settled it is checked only now and then.
std::optional<Verdict> presumed_verdict(const Call& call, team::Team& team) {
  constexpr unsigned settled = 8, calls_per_check = 64;
  team::Team::Habit& habit = team.neighbour_habit;
  if (!is_habitual(call, team) || ++habit.streak <= settled || habit.streak % calls_per_check == 0)
    return std::nullopt;
  return habit.on_gpu ? Verdict::by_team : Verdict::on_host;
}

Verdict verdict_of(std::uint64_t tally, const Call& call, team::Team& team) {
  team::Team::Habit& habit = team.neighbour_habit;
  if (is_habitual(call, team) && habit.on_gpu != (tally != 0)) habit = {tally != 0, 0};
  if (tally == 0) return Verdict::on_host;
  return (tally & is_large) != 0 ? Verdict::by_team : Verdict::small;
}

// One rank's word can settle it. On one node, that rank need not wait to hear the others.
bool settles_it(std::uint64_t word, const Call& call, team::Team& team) {
  if ((word & is_large) == 0 || !team.on_one_node() || call.timing == Timing::persistent) return false;
  team.ballot().cast(word);
  return true;
}

}  // namespace

bool needs_vote(const Call& call, const Shape& shape, std::optional<std::size_t> bytes,
                const team::Team* team) {
  if (!bytes || *bytes >= threshold(team)) return true;
  const bool is_one_block = call.kind != Kind::bcast && !call.reduces() && !call.receive.counts.varies();
  return is_one_block && *bytes * narrow<std::size_t>(shape.size) / many_blocks >= threshold(team);
}

Verdict decide_now(const Call& call, const Shape& shape, const std::optional<Usage>& usage,
                   team::Team& team) {
  team.queue().wait();
  if (const auto presumed = presumed_verdict(call, team)) return *presumed;
  const std::uint64_t word = opinion(call, shape, usage, team);
  return verdict_of(settles_it(word, call, team) ? word : team.vote_now(word), call, team);
}

team::Task<Verdict> decide(Part& part) {
  team::Team& team = part.effort.team();
  if (const auto presumed = presumed_verdict(part.call, team)) co_return *presumed;
  std::uint64_t tally = opinion(part.call, part.shape, part.usage, team);
  if (!settles_it(tally, part.call, team)) tally = co_await part.effort.vote(team::Scope::team, tally);
  co_return verdict_of(tally, part.call, team);
}

}  // namespace ferry::collective
