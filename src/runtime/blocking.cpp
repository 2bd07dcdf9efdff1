#include "runtime/blocking.hpp"

#include "runtime/engine.hpp"

namespace ferry {
namespace {

constinit int obligations = 0, threads_about_to_block = 0, pending_user_operations = 0;

void allow_helper_mpi(bool allowed) { helper_calls_mpi = allowed && engine().helper != nullptr; }

}  // namespace

Obligation::Obligation() { ++obligations; }

void Obligation::meet() {
  if (!std::exchange(met_, true)) --obligations;
}

bool Obligation::is_due() { return threads_about_to_block > 0; }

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

void Blocking::hand_over() {
  const Lock lock;
  if (obligations > 0 && !helper_calls_mpi && pending_user_operations == 0 && !Lock::nested()) {
    ++threads_about_to_block;
    wake_tasks_that_call_mpi();
    drive([] { return obligations == 0; });
    --threads_about_to_block;
  }
  advance_unseen();
  lent_ = pending_user_operations > 0 && work_count() > pending_user_operations;
  if (lent_) allow_helper_mpi(true);
  if (engine().helper != nullptr && (lent_ || has_polled_tasks() || has_parked_tasks()))
    engine().job.node().own().doorbell.ring();
}

void Blocking::take_back() {
  const Lock lock;
  allow_helper_mpi(pending_user_operations == 0);
}

}  // namespace ferry
