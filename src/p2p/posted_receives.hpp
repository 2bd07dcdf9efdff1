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
    if (--size_ == 0) list_.clear();
    count_watched(-1);
  }

  // The service that looks at them, in the order of posting, from where it stopped.
  void watch() {
    if (size_ > 0 && !engine().closing)
      scan(current_round == Round::thorough ? SIZE_MAX : tuning::receives_per_round);
  }

 private:
  void scan(std::size_t most) {
    if (list_.size() > 2 * size_ + 64) compact();
    if (next_ >= list_.size() || most == SIZE_MAX) next_ = 0;
    for (; most > 0 && next_ < list_.size(); --most) {
      if (Receive* const receive = list_[next_++]) receive->look_for_ticket();
    }
  }

  void compact() {
    std::erase(list_, nullptr);
    for (std::size_t place = 0; place < list_.size(); ++place) list_[place]->place_among_posted = place;
    next_ = 0;
  }

  std::vector<Receive*> list_;  // with holes
  std::size_t size_ = 0, next_ = 0;
};

// One for each engine that there has been, as a program may leave receives behind.
inline auto* const posted_receive_lists = new std::list<PostedReceives>(1);
inline PostedReceives& posted_receives() { return posted_receive_lists->back(); }

}  // namespace ferry::p2p
