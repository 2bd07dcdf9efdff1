#include "rma/synchronization.hpp"

#include "gpu/platform.hpp"
#include "rma/polled_windows.hpp"
#include "rma/window.hpp"

namespace ferry::rma {
namespace {

// The steps that such calls are made of. A failure is kept, since others may wait for the later steps.
class Synchronization {
 public:
  Synchronization(Window& window, const HostCall& host_call) : window_(window), host_call_(host_call) {}

  Service* service() const { return window_.service.get(); }
  bool is_polled() const { return service() != nullptr && service()->is_polled(); }
  // Whether Ferry's locks do the host MPI's work, which then only keeps the epochs.
  bool replaces_locks() const {
    return service() != nullptr && !has_host_targets() &&
           (is_polled() || (compat::locks_need_target && !engine().job.all_have(Threading::raised)));
  }
  bool is_own(int rank) const {
    return rank == every_rank || service() == nullptr || rank == service()->rank();
  }

  // Makes what this rank's default stream does to the window visible to others, and the reverse.
  void reconcile() {
    attempt([&] {
      if (window_.mirror) window_.mirror->reconcile();
      gpu::StreamDependency dependency;
      if (service() != nullptr) service()->regions().add_to(dependency);
      drive([&] { return dependency.satisfied(); });
    });
  }

  void refresh_mirror() {
    if (window_.mirror) reconcile();
  }

  void launch_queued() {
    attempt([&] { window_.queue.drain(); });
  }

  void settle(int rank) {
    launch_queued();
    if (service() != nullptr) attempt([&] { service()->complete_operations(rank); });
  }

  void barrier() {
    if (service() != nullptr) attempt([&] { service()->barrier(); });
  }

  // Returns whether it succeeded.
  bool call_host() {
    code_ = call_blocking(host_call_);
    return code_ == MPI_SUCCESS;
  }

  // For a call of the host MPI's that completes its operations on that target.
  bool call_host_and_deliver(int rank) {
    const Accesses due = staged_for(rank);
    if (!call_host()) return false;
    deliver(due);
    if (window_.mirror && window_.mirror->takes_results()) reconcile();
    return true;
  }

  void wait_while_serving(MPI_Win handle) {
    drive([&] {
      int done = 0;
      code_ = unlocked([&] { return PMPI_Win_test(handle, &done); });
      return done != 0 || code_ != MPI_SUCCESS;
    });
  }

  // Under a lock, completes the staged calls on that target, or those of them that have a result.
  void flush_staged(MPI_Win handle, int rank, bool only_results = true) {
    Accesses due = staged_for(rank);
    std::erase_if(due, [&](const auto& access) {
      return access->bytes_held() == 0 || (only_results && !access->has_result()) ||
             !epochs().holds_lock(access->rank());
    });
    std::set<int> targets;
    for (const auto& access : due) targets.insert(access->rank());
    attempt([&] {
      for (const int target : targets) pass_on(call_blocking([&] { return PMPI_Win_flush(target, handle); }));
      deliver(due);
    });
  }

  Epochs& epochs() const { return window_.epochs; }
  bool may_hold_gpu_memory() const { return window_.service || window_.mirror; }
  bool has_host_targets() const { return window_.has_host_targets; }

  int conclude() const {
    if (code_ == MPI_SUCCESS) outcome_.throw_if_failed();
    return code_;
  }

 private:
  using Accesses = std::vector<std::shared_ptr<StagedAccess>>;

  Accesses staged_for(int rank) const {
    Accesses found;
    std::ranges::copy_if(window_.staged, std::back_inserter(found),
                         [&](const auto& access) { return rank == every_rank || access->rank() == rank; });
    return found;
  }

  // All begin before any is waited for, so that their uploads share a batch.
  void deliver(Accesses due) {
    std::erase_if(due, [](const auto& access) { return access->bytes_held() == 0; });
    for (const auto& access : due) access->poll();
    for (const auto& access : due) attempt([&] { access->wait(); });
    window_.drop_delivered();
  }

  template <class Work>
  void attempt(const Work& work) {
    outcome_.catching(work);
  }

  Window& window_;
  const HostCall& host_call_;
  int code_ = MPI_SUCCESS;
  OperationContext outcome_;
};

template <class Steps>
int synchronize(MPI_Win handle, const HostCall& host_call, const Steps& steps) {
  if (!any_windows()) return call_blocking(host_call);
  const Lock lock;
  Window* const window = find_window(handle);
  if (window == nullptr) return call_blocking(host_call);
  Synchronization synchronization(*window, host_call);
  steps(synchronization);
  return synchronization.conclude();
}

}  // namespace

// The host MPI's fence need not be a barrier. A staged result may land in this rank's window, and
// so needs one more.
int fence(MPI_Win handle, int assertions, const HostCall& host_call) {
  await_origins_of_window(handle);
  return synchronize(handle, host_call, [&](Synchronization& s) {
    if (compat::refuses_misplaced_fence && s.service() != nullptr && s.epochs().any_but_fence()) {
      s.call_host();
      return;
    }
    s.reconcile();
    s.settle(every_rank);
    s.barrier();
    if (s.call_host_and_deliver(every_rank) && s.service() != nullptr)
      s.epochs().fence((assertions & MPI_MODE_NOSUCCEED) == 0);
    if (s.has_host_targets()) s.barrier();
    s.refresh_mirror();
  });
}

int post(MPI_Win handle, MPI_Group origins, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    s.reconcile();
    Service* const service = s.service();
    if (!s.call_host() || service == nullptr || !service->announces_post(service->rank())) return;
    for (const int origin : s.service()->group().members_in(origins))
      service->send(origin, MessageKind::posted);
    submit_pending();
  });
}

int start(MPI_Win handle, MPI_Group targets, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    if (s.is_polled() && targets != MPI_GROUP_NULL && !s.epochs().any_but_fence()) {
      for (const int target : s.service()->group().members_in(targets))
        drive([&] { return s.epochs().has_heard_post(target); });
    }
    if (!s.call_host() || s.service() == nullptr) return;
    for (const int target : s.service()->group().members_in(targets))
      s.epochs().start(target, s.service()->announces_post(target));
  });
}

int complete(MPI_Win handle, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    s.settle(every_rank);
    if (s.call_host_and_deliver(every_rank) && s.service() != nullptr) s.epochs().complete();
  });
}

int wait(MPI_Win handle, const int* flag, const HostCall& host_call) {
  if (any_polled_windows && handle != MPI_WIN_NULL) {
    const Lock lock;
    window_for(handle);
  }
  return synchronize(handle, host_call, [&](Synchronization& s) {
    if (flag == nullptr && (s.service() != nullptr || any_polled_windows)) {
      s.wait_while_serving(handle);
      return s.refresh_mirror();
    }
    if (s.call_host() && (flag == nullptr || *flag != 0)) s.refresh_mirror();
  });
}

int lock(MPI_Win handle, int kind, int rank, int assertions) {
  if (gpu::driver_in_use() && handle != MPI_WIN_NULL) {
    const Lock lock;
    window_for(handle);
  }
  const HostCall with_assertions = [&] {
    return rank == every_rank ? PMPI_Win_lock_all(assertions, handle)
                              : PMPI_Win_lock(kind, rank, assertions, handle);
  };
  return synchronize(handle, with_assertions, [&](Synchronization& s) {
    Epochs& epochs = s.epochs();
    const bool queues = (s.is_polled() || s.replaces_locks()) && (assertions & MPI_MODE_NOCHECK) == 0 &&
                        !(rank == every_rank ? epochs.any_but_fence() : epochs.holds_lock(rank));
    if (s.replaces_locks()) assertions |= MPI_MODE_NOCHECK;
    const bool unchecked = (assertions & MPI_MODE_NOCHECK) != 0;
    if (queues) s.service()->lock(rank, kind == MPI_LOCK_EXCLUSIVE);
    if (!s.call_host()) {
      if (queues) s.service()->unlock(rank);
      return;
    }
    s.refresh_mirror();
    rank == every_rank ? epochs.lock_all(unchecked) : epochs.lock(rank, unchecked);
  });
}

int unlock(MPI_Win handle, int rank, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    if (s.is_own(rank) && s.may_hold_gpu_memory()) {
      // A result may land in this rank's window, which the next holder of the lock reads.
      s.launch_queued();
      s.flush_staged(handle, rank);
      s.reconcile();
    }
    s.settle(rank);
    if (!s.call_host_and_deliver(rank)) return;
    if (s.service() != nullptr) s.service()->unlock(rank);
    rank == every_rank ? s.epochs().unlock_all() : s.epochs().unlock(rank);
  });
}

int flush(MPI_Win handle, int rank, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    s.settle(rank);
    if (compat::flush_all_returns_early && rank == every_rank) s.flush_staged(handle, rank);
    s.call_host_and_deliver(rank);
  });
}

int sync(MPI_Win handle, const HostCall& host_call) {
  return synchronize(handle, host_call, [&](Synchronization& s) {
    s.call_host();
    s.reconcile();
  });
}

void complete_staged(MPI_Win handle) {
  const HostCall none;
  Synchronization synchronization(window_for(handle), none);
  synchronization.flush_staged(handle, every_rank, false);
  synchronization.conclude();
}

}  // namespace ferry::rma
