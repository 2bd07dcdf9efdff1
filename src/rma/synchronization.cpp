#include "rma/synchronization.hpp"

#include <numeric>
#include <set>

#include "rma/window.hpp"

namespace ferry::rma {
namespace {

using message::Engine;
using message::engine;

int call_blocking(const Native& native) {
  engine().hand_over();
  return native();
}

// The steps that such calls are made of. A failure is kept, since others may wait for the later steps.
class Synchronization {
 public:
  Synchronization(Engine::Lock& lock, Window& window, const Native& native)
      : lock_(lock), window_(window), native_(native) {}

  Service* service() const { return window_.service.get(); }
  bool is_own(int rank) const {
    return rank == every_rank || service() == nullptr || rank == service()->rank();
  }

  // Makes what this rank's default stream does to the window visible to others, and the reverse.
  void reconcile() {
    attempt([&] {
      if (window_.shadow) window_.shadow->reconcile(lock_);
      gpu::StreamDependency gate =
          service() != nullptr ? service()->holdings().dependency() : gpu::StreamDependency();
      lock_.drive([&] { return gate.satisfied(); });
    });
  }

  void refresh_shadow() {
    if (window_.shadow) reconcile();
  }

  void settle(int rank) {
    if (service() != nullptr) attempt([&] { service()->settle(lock_, rank); });
  }

  void barrier() {
    if (service() != nullptr) attempt([&] { service()->barrier(lock_); });
  }

  // Returns whether it succeeded.
  bool call_host() {
    code_ = lock_.without([&] { return call_blocking(native_); });
    return code_ == MPI_SUCCESS;
  }

  // For a call of the host MPI's that completes its operations on that target.
  bool call_host_and_deliver(int rank) {
    const Accesses due = staged_for(rank);
    if (!call_host()) return false;
    deliver(due);
    if (window_.shadow && window_.shadow->takes_results()) reconcile();
    return true;
  }

  void wait_while_serving(MPI_Win handle) {
    lock_.drive([&] {
      int done = 0;
      code_ = lock_.without([&] { return PMPI_Win_test(handle, &done); });
      return done != 0 || code_ != MPI_SUCCESS;
    });
  }

  // As the window numbers them.
  std::vector<int> ranks_in(MPI_Group group) const {
    int size = 0;
    MPI_Group all = MPI_GROUP_NULL;
    PMPI_Group_size(group, &size);
    std::vector<int> ranks(narrow<std::size_t>(size));
    std::vector<int> in_window(ranks.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    PMPI_Comm_group(service()->comm(), &all);
    if (size > 0) PMPI_Group_translate_ranks(group, size, ranks.data(), all, in_window.data());
    PMPI_Group_free(&all);
    std::erase(in_window, MPI_UNDEFINED);
    return in_window;
  }

  // Under a lock, completes the staged calls on that target that have a result.
  void fetch_staged_results(MPI_Win handle, int rank) {
    Accesses due = staged_for(rank);
    std::erase_if(due, [](const auto& access) { return !access->has_result() || access->over(); });
    std::set<int> targets;
    for (const auto& access : due) targets.insert(access->rank());
    attempt([&] {
      for (const int target : targets)
        pass_on(lock_.without([&] { return call_blocking([&] { return PMPI_Win_flush(target, handle); }); }));
      deliver(due);
    });
  }

  bool may_hold_gpu_memory() const { return window_.service || window_.shadow; }
  bool has_host_targets() const { return window_.has_host_targets; }

  int conclude() const {
    if (code_ == MPI_SUCCESS && failure_) std::rethrow_exception(failure_);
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

  void deliver(const Accesses& due) {
    for (const auto& access : due) attempt([&] { access->deliver(); });
    for (const auto& access : due) attempt([&] { lock_.drive([&] { return access->deliver(); }); });
    std::erase_if(window_.staged, [](const auto& access) { return access->over(); });
  }

  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  Engine::Lock& lock_;
  Window& window_;
  const Native& native_;
  int code_ = MPI_SUCCESS;
  std::exception_ptr failure_;
};

template <class Steps>
int synchronize(MPI_Win handle, const Native& native, const Steps& steps) {
  if (!any_windows()) return call_blocking(native);
  Engine::Lock lock(engine());
  Window* const window = find_window(handle);
  if (window == nullptr) return lock.without([&] { return call_blocking(native); });
  Synchronization synchronization(lock, *window, native);
  steps(synchronization);
  return synchronization.conclude();
}

}  // namespace

// The host MPI's fence need not be a barrier. A staged result may land in this rank's window, and
// so needs one more.
int fence(MPI_Win handle, int assertions, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    s.reconcile();
    s.settle(every_rank);
    s.barrier();
    if (s.call_host_and_deliver(every_rank) && s.service() != nullptr)
      s.service()->epochs().fence((assertions & MPI_MODE_NOSUCCEED) == 0);
    if (s.has_host_targets()) s.barrier();
    s.refresh_shadow();
  });
}

int post(MPI_Win handle, MPI_Group origins, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    s.reconcile();
    Service* const service = s.service();
    if (!s.call_host() || service == nullptr || !service->directory().may_be_served(service->rank())) return;
    for (const int origin : s.ranks_in(origins)) service->write(origin, Subject::posted, 0, [](Writer&) {});
    engine().advance();
  });
}

int start(MPI_Win handle, MPI_Group targets, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    if (!s.call_host() || s.service() == nullptr) return;
    for (const int target : s.ranks_in(targets))
      s.service()->epochs().start(target, s.service()->directory().may_be_served(target));
  });
}

int complete(MPI_Win handle, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    s.settle(every_rank);
    if (s.call_host_and_deliver(every_rank) && s.service() != nullptr) s.service()->epochs().complete();
  });
}

int wait(MPI_Win handle, const int* flag, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    if (flag == nullptr && s.service() != nullptr) return s.wait_while_serving(handle);
    if (s.call_host() && (flag == nullptr || *flag != 0)) s.refresh_shadow();
  });
}

int lock(MPI_Win handle, int rank, int assertions, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    if (!s.call_host()) return;
    s.refresh_shadow();
    if (s.service() == nullptr) return;
    const bool unchecked = (assertions & MPI_MODE_NOCHECK) != 0;
    Epochs& epochs = s.service()->epochs();
    rank == every_rank ? epochs.lock_all(unchecked) : epochs.lock(rank, unchecked);
  });
}

int unlock(MPI_Win handle, int rank, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    if (s.is_own(rank) && s.may_hold_gpu_memory()) {
      // A result may land in this rank's window, which the next holder of the lock reads.
      s.fetch_staged_results(handle, rank);
      s.reconcile();
    }
    s.settle(rank);
    if (!s.call_host_and_deliver(rank) || s.service() == nullptr) return;
    rank == every_rank ? s.service()->epochs().unlock_all() : s.service()->epochs().unlock(rank);
  });
}

int flush(MPI_Win handle, int rank, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    s.settle(rank);
    // MPICH 4.0's flushes of all ranks can return before a result has come.
    if (rank == every_rank) s.fetch_staged_results(handle, rank);
    s.call_host_and_deliver(rank);
  });
}

int sync(MPI_Win handle, const Native& native) {
  return synchronize(handle, native, [&](Synchronization& s) {
    s.call_host();
    s.reconcile();
  });
}

}  // namespace ferry::rma
