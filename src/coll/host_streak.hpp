// No rank can tell that the others have only host buffers without an agreement, which costs as much as a
// small collective. So while agreements on a kind of call keep finding that, ever more calls go without.
// Staging is right for any memory, so a rank with a GPU buffer in such a call only tells the next agreement.
#pragma once
#include "coll/shape.hpp"

namespace ferry::coll {

inline Communicator::HostStreak& host_streak(Communicator& communicator, const Call& call) {
  return communicator.host_streaks[static_cast<std::size_t>(call.kind)];
}

// For a call that needs an agreement. `bytes` are its `common_bytes`. The same on every rank.
inline bool skips_agreement(Communicator::HostStreak& streak, const Call& call,
                            std::optional<std::size_t> bytes) {
  if (streak.skips_left == 0 || call.timing == Timing::persistent ||
      bytes >= tuning::most_bytes_without_agreement)
    return false;
  --streak.skips_left;
  ++streak.calls;
  return true;
}

// After the agreement of a blocking call, which every rank has seen the end of.
inline void note_agreement(Communicator::HostStreak& streak, bool any_broken) {
  constexpr unsigned longest = tuning::calls_per_habit_check * tuning::host_calls_per_skipped_agreement;
  streak.broken = any_broken;
  streak.calls = std::min(streak.calls + 1, longest);
  const bool is_habit = !any_broken && streak.calls >= tuning::calls_to_form_habit;
  streak.skips_left = is_habit ? streak.calls / tuning::host_calls_per_skipped_agreement : 0;
}

}  // namespace ferry::coll
