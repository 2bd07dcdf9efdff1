// No rank knows where the others keep their buffers, so they vote on the way that a call takes.
#pragma once
#include "collective/part.hpp"

namespace ferry::collective {

// False for a call that every rank knows to be small. `bytes` are its `common_bytes`. Without a
// team, false means that no team would vote.
bool needs_vote(const Call& call, const Shape& shape, std::optional<std::size_t> bytes,
                const team::Team* team);

enum class Verdict { on_host, small, by_team };

// For a blocking or persistent call, without the lock.
Verdict decide_now(const Call& call, const Shape& shape, const std::optional<Usage>& usage, team::Team& team);
// For a non-blocking one, in the team's queue. It is never `small`.
team::Task<Verdict> decide(Part& part);

}  // namespace ferry::collective
