#include "runtime/blocking.hpp"

#include "compat/lazy_handle.hpp"
#include "compat/open_mpi_progress.hpp"
#include "runtime/engine.hpp"

namespace ferry {
namespace {

constinit int obligations = 0, threads_about_to_block = 0, pending_user_operations = 0;

void allow_helper_mpi(bool allowed) { helper_calls_mpi = allowed && engine().helper != nullptr; }

constinit std::atomic<int> reasons_to_poll{0};

// Under the lock, or in a round, it is Ferry that has called the host MPI.
int poll_from_host_mpi() {
  [[gnu::tls_model("initial-exec")]] thread_local constinit unsigned calls = 0;
  if (reasons_to_poll.load(std::memory_order_relaxed) == 0 || on_helper_thread || Lock::held() ||
      in_round() || running_engine == nullptr)
    return 0;
  if (quiet() && ++calls % tuning::rounds_per_host_poll != 0) return 0;
  const Lock lock(std::try_to_lock);
  return lock && advance(Round::inside_host_mpi) ? 1 : 0;
}

}  // namespace

Obligation::Obligation() { ++obligations; }

void Obligation::meet() {
  if (!std::exchange(met_, true)) --obligations;
}

bool Obligation::is_due() { return threads_about_to_block > 0; }

bool PollingFromHostMpi::is_possible() {
  static const bool possible = compat::has_progress_functions();
  return possible;
}

PollingFromHostMpi::PollingFromHostMpi() {
  static constinit bool added = false;
  ++reasons_to_poll;
  if (!is_possible() || std::exchange(added, true)) return;
  compat::add_progress_function(poll_from_host_mpi);
  at_end_of_host_mpi([] {
    compat::remove_progress_function(poll_from_host_mpi);
    added = false;
  });
}

PollingFromHostMpi::~PollingFromHostMpi() { --reasons_to_poll; }

bool UserCodePending::matters() { return engine().job.threading() == Threading::raised; }

UserCodePending::UserCodePending() {
  ++pending_user_operations;
  count_urgent(1);
  allow_helper_mpi(false);
}

UserCodePending::~UserCodePending() {
  count_urgent(-1);
  allow_helper_mpi(--pending_user_operations == 0);
}

// Another thread may queue a send, and then make no MPI call.
bool helper_can_take_over() {
  return quiet() && !Lock::nested() && (!engine().user_threads || helper_calls_mpi);
}

void Blocking::hand_over() {
  const Lock lock;
  if (obligations > 0 && !helper_calls_mpi && pending_user_operations == 0 && !Lock::nested()) {
    ++threads_about_to_block;
    wake_tasks_that_call_mpi();
    drive([] { return obligations == 0; });
    --threads_about_to_block;
  }
  advance_unseen();
  lent_ = pending_user_operations > 0 && work_count() > pending_user_operations &&
          !PollingFromHostMpi::is_possible();
  if (lent_) allow_helper_mpi(true);
  if (engine().helper != nullptr && (lent_ || has_polled_tasks() || has_parked_tasks()))
    engine().job.node().own().doorbell.ring();
}

void Blocking::take_back() {
  const Lock lock;
  allow_helper_mpi(pending_user_operations == 0);
}

}  // namespace ferry
