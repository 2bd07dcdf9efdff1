#pragma once
#include <unordered_map>
#include <unordered_set>

namespace ferry::rma {

// Which targets this rank may reach now. The host MPI checks the calls that change that, and goes first.
class Epochs {
 public:
  void fence(bool opens) { fence_ = opens ? Fence::unconfirmed : Fence::closed; }
  // The host MPI has accepted an access that `allow` did not.
  void confirm_fence() {
    if (fence_ == Fence::unconfirmed) fence_ = Fence::confirmed;
  }
  // `awaited` says that the target will announce its MPI_Win_post.
  void start(int rank, bool awaited) {
    fence(false);
    started_.insert(rank);
    if (awaited) ++posts_awaited_[rank];
  }
  void hear_post(int rank) { --posts_awaited_[rank]; }
  void complete() { started_.clear(); }
  // With MPI_MODE_NOCHECK there is no lock to confirm.
  void lock(int rank, bool confirmed) {
    fence(false);
    locks_[rank] = confirmed;
  }
  void unlock(int rank) { locks_.erase(rank); }
  void lock_all(bool confirmed) {
    fence(false);
    all_locked_ = true;
    all_confirmed_ = confirmed;
  }
  void unlock_all() {
    all_locked_ = false;
    locks_.clear();
  }

  bool holds_lock(int rank) const { return all_locked_ || locks_.contains(rank); }
  // If not, only the host MPI can tell.
  bool allow(int rank) const {
    return fence_ == Fence::confirmed || holds_lock(rank) || started_.contains(rank);
  }
  bool any_but_fence() const { return all_locked_ || !locks_.empty() || !started_.empty(); }
  bool awaits_post(int rank) const {
    const auto found = posts_awaited_.find(rank);
    return found != posts_awaited_.end() && found->second > 0 && started_.contains(rank);
  }
  bool has_heard_post(int rank) const { return posts_awaited_.contains(rank) && posts_awaited_.at(rank) < 0; }
  bool lock_unconfirmed(int rank) const {
    const auto found = locks_.find(rank);
    return found != locks_.end() ? !found->second : all_locked_ && !all_confirmed_;
  }
  void confirm_lock(int rank) { locks_[rank] = true; }

 private:
  // A fence opens an epoch only if an access follows it.
  enum class Fence { closed, unconfirmed, confirmed } fence_ = Fence::closed;
  bool all_locked_ = false, all_confirmed_ = false;
  std::unordered_map<int, bool> locks_;
  std::unordered_set<int> started_;
  std::unordered_map<int, int> posts_awaited_;
};

}  // namespace ferry::rma
