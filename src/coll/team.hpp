#pragma once
#include <map>

#include "compat/neighbor_order.hpp"
#include "gpu/nccl.hpp"
#include "runtime/communicator.hpp"
#include "runtime/sequencer.hpp"
#include "support/backoff.hpp"
#include "support/lock.hpp"
#include "support/tuning.hpp"

namespace ferry::coll {

// What a communicator's collectives share, from the first on which its ranks have to agree. It holds no
// communicator and no shared memory. Use it under the lock.
struct Team : Immovable {
  ~Team() { end_nccl(); }

  // That may wait for NCCL's kernels.
  void end_nccl() {
    if (auto ending = std::move(nccl)) unlocked([&] { ending.reset(); });
  }

  // The host MPI must get a communicator's collectives in the order of the user's calls. So each holds a turn
  // until it has been launched there, or it is known that it never will be.
  Sequencer launches;
  // By call number, up to and including: this rank has promised to launch those that it has yet to call...
  std::uint64_t launch_until = 0;
  // ...or another has promised that for these, so that this one may launch them without waiting for it.
  std::uint64_t promised_after = 0, promised_until = 0;

  // By call number, how often each persistent call with a GPU buffer has been started.
  std::map<std::uint64_t, std::weak_ptr<const std::uint64_t>> starts;

  bool has_used_gpu = false;
  struct {
    bool by_team = false;
    unsigned streak = 0;
  } neighbor_habit;  // the same on every member
  bool repeats_neighbors = false;
  compat::NeighborOrder neighbor_order;

  Backoff ipc_refusal{tuning::mapping_backoff};
  bool nccl_refused = false;
  std::unique_ptr<gpu::Nccl> nccl;
};

std::shared_ptr<Team> team_of(Communicator& communicator);

// Whether a collective that has been called has yet to reach the host MPI. Needs no lock.
bool launches_pending(const Communicator& communicator);

// For a wait that must not depend on the other ranks' programs. If it lasts, they are asked to promise that
// they will launch this rank's calls in the host MPI. That is repeated, since a rank that is still making the
// communicator does not answer.
class LaunchReminder {
 public:
  void poll(Topic communicator);

 private:
  std::chrono::milliseconds patience_ = tuning::launch_request_patience;
  std::optional<std::chrono::steady_clock::time_point> due_;
};

// Call this, without the lock, before any other collective call of the host MPI's on that communicator. One
// that may not block must not wait for a rank that has yet to make the earlier calls.
void await_launches(MPI_Comm comm, bool may_block = true);

// With the channel.
void listen_for_launch_requests();

}  // namespace ferry::coll
