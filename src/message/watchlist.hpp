#pragma once
#include <algorithm>
#include <cstddef>
#include <vector>

namespace ferry::message {

class Watched {
 public:
  // Answers a ticket if one has landed. It may take itself off the list.
  virtual bool look_for_ticket() noexcept = 0;

 protected:
  ~Watched() = default;

 private:
  friend class Watchlist;
  std::size_t place_ = 0;
};

// The posted receives. A sender waits until its ticket is answered, so somebody must notice the
// ticket even if the receive's owner never looks.
class Watchlist {
 public:
  void add(Watched& receive) {
    receive.place_ = list_.size();
    list_.push_back(&receive);
    ++size_;
  }

  void remove(Watched& receive) {
    list_[receive.place_] = nullptr;
    if (--size_ == 0) list_.clear();
  }

  bool empty() const { return size_ == 0; }

  // Looks at up to `most` receives, in the order of posting, from where the last scan stopped.
  bool scan(std::size_t most) {
    if (list_.size() > 2 * size_ + 64) compact();
    if (next_ >= list_.size()) next_ = 0;
    bool found = false;
    for (; most > 0 && next_ < list_.size(); --most) {
      Watched* receive = list_[next_++];
      if (receive != nullptr && receive->look_for_ticket()) found = true;
    }
    return found;
  }

 private:
  void compact() {
    std::erase(list_, nullptr);
    for (std::size_t place = 0; place < list_.size(); ++place) list_[place]->place_ = place;
    next_ = 0;
  }

  std::vector<Watched*> list_;  // with holes
  std::size_t size_ = 0;
  std::size_t next_ = 0;
};

}  // namespace ferry::message
