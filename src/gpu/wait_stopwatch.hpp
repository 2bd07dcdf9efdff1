#pragma once
#include "support/profile.hpp"

namespace ferry::gpu {

// Times waits for the default stream, for the profile. Only time between two looks that found it busy
// counts, so a thread that looks late adds nothing.
class WaitStopwatch {
 public:
  // Nothing counts until `grace` from now.
  void expect(Ticks grace) { last_look_ = start_ = ticks() + grace; }

  void look(bool over) {
    Profile* const profile = active_profile;
    if (profile == nullptr) return;
    if (!over) {
      last_look_ = ticks();
      if (start_ == 0) start_ = last_look_;
      if (last_look_ >= start_) note_stream_wait(last_look_);
    } else if (start_ != 0) {
      profile->add_default_stream_wait(std::exchange(start_, 0), last_look_);
    }
  }

 private:
  Ticks start_ = 0, last_look_ = 0;
};

}  // namespace ferry::gpu
