#pragma once
#include <list>
#include <vector>

#include "p2p/receive.hpp"

namespace ferry::p2p {

// A sender waits until its ticket is answered, so somebody must notice the ticket even if the receive's
// owner never looks.
class PostedReceives {
 public:
  void add(Receive& receive) {
    receive.place_among_posted = list_.size();
    list_.push_back(&receive);
    ++size_;
    count_watched(1);
  }
  void remove(Receive& receive) {
    list_[receive.place_among_posted] = nullptr;
    if (--size_ == 0) {
      list_.clear();
      oldest_ = 0;
    }
    count_watched(-1);
  }

  // The service that looks at them. Messages mostly come in the order of posting, so it begins with the
  // oldest, and then takes some of the rest in turn.
  void watch() {
    if (size_ == 0 || engine().closing) return;
    if (list_.size() > 2 * size_ + 64) compact();
    while (list_[oldest_] == nullptr) ++oldest_;
    const std::size_t end =
        current_round == Round::thorough ? list_.size() : oldest_ + tuning::receives_per_round;
    scan(oldest_, end);
    if (next_ < end || next_ >= list_.size()) next_ = end;
    const std::size_t first = std::exchange(next_, next_ + tuning::late_receives_per_round);
    scan(first, next_);
  }

 private:
  // A look may change the list.
  void scan(std::size_t place, std::size_t end) {
    for (; place < std::min(end, list_.size()); ++place) {
      if (Receive* const receive = list_[place]) receive->look_for_ticket();
    }
  }

  void compact() {
    std::erase(list_, nullptr);
    for (std::size_t place = 0; place < list_.size(); ++place) list_[place]->place_among_posted = place;
    oldest_ = next_ = 0;
  }

  std::vector<Receive*> list_;  // with holes
  std::size_t size_ = 0, oldest_ = 0, next_ = 0;
};

// One for each engine that there has been, as a program may leave receives behind.
inline auto* const posted_receive_lists = new std::list<PostedReceives>(1);
inline PostedReceives& posted_receives() { return posted_receive_lists->back(); }

}  // namespace ferry::p2p
