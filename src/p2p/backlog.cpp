#include "p2p/backlog.hpp"

#include "runtime/blocking.hpp"

namespace ferry::p2p {

// The receiver may be waiting for this rank, or the host MPI for a match after all. So a backlog that stands
// still is allowed to grow.
bool Backlog::make_room() {
  while (!places_.empty() && places_.front()->op_.has_ended(places_.front()->request_)) {
    places_.front()->leave();
    stalled_since_.reset();
  }
  if (places_.size() < limit_) return true;
  const auto now = std::chrono::steady_clock::now();
  if (!stalled_since_) stalled_since_ = now;
  if (now - *stalled_since_ <
      (Obligation::is_due() ? tuning::backlog_patience_before_blocking : tuning::backlog_patience))
    return false;
  limit_ += compat::most_backed_up_sends;
  stalled_since_.reset();
  return true;
}

}  // namespace ferry::p2p
