#pragma once
#include <deque>
#include <optional>

namespace ferry::rma {

// Who has the lock on this rank's part of a window, and who waits for it.
class LockQueue {
 public:
  void ask(int rank, bool exclusive) { waiting_.push_back({rank, exclusive}); }
  void release() {
    --holders_;
    exclusive_ = false;
  }

  // The next rank that may have it now, and then does. A shared lock passes exclusive ones that wait, since
  // its holders may be waiting for each other.
  std::optional<int> grant() {
    for (auto each = waiting_.begin(); each != waiting_.end() && !exclusive_; ++each) {
      if (each->exclusive && holders_ > 0) continue;
      const int rank = each->rank;
      exclusive_ = each->exclusive;
      ++holders_;
      waiting_.erase(each);
      return rank;
    }
    return std::nullopt;
  }

 private:
  struct Waiting {
    int rank;
    bool exclusive;
  };
  std::deque<Waiting> waiting_;
  int holders_ = 0;
  bool exclusive_ = false;
};

}  // namespace ferry::rma
