#pragma once
#include "support/ledger.hpp"

namespace ferry::gpu {

// Times waits for the default stream, for the ledger. Only time between two looks that found it busy
// counts, so a thread that looks late blames nobody.
class WaitStopwatch {
 public:
  // Nothing counts until `grace` from now.
  void expect(Ticks grace) { last_look_ = start_ = ticks() + grace; }

  void look(bool over) {
    if (!over) {
      last_look_ = ticks();
      if (start_ == 0) start_ = last_look_;
    } else if (Ledger* const ledger = open_ledger; start_ != 0 && ledger != nullptr) {
      ledger->add_default_stream_wait(std::exchange(start_, 0), last_look_);
    }
  }

 private:
  Ticks start_ = 0, last_look_ = 0;
};

}  // namespace ferry::gpu
