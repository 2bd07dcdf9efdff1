#pragma once
#include <atomic>
#include <list>

#include "runtime/task.hpp"

namespace ferry {

// Gives tasks their turns in the order in which they asked. Use it under the lock.
class Sequencer {
  using Waiting = std::list<char, RecyclingAllocator<char>>;

 public:
  // It ends when it is destroyed or released, which may be before it has come.
  class Turn : Immovable {
   public:
    ~Turn() { release(); }

    void take(Sequencer& from) {
      place_ = from.waiting_.emplace(from.waiting_.end());
      from_ = &from;
      from.empty_ = false;
    }
    void release() {
      if (from_ == nullptr) return;
      from_->waiting_.erase(place_);
      from_->empty_ = from_->waiting_.empty();
      from_ = nullptr;
    }
    // Also true for one that was never taken.
    bool has_come() const { return from_ == nullptr || place_ == from_->waiting_.begin(); }
    auto comes() const {
      return Until([this] { return has_come(); });
    }

   private:
    Sequencer* from_ = nullptr;
    Waiting::iterator place_;
  };

  // Needs no lock.
  bool empty() const { return empty_; }

 private:
  Waiting waiting_;
  std::atomic<bool> empty_{true};
};

}  // namespace ferry
