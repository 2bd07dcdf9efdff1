#pragma once
#include <fmt/format.h>

#include <chrono>

#include "support/error.hpp"
#include "support/settings.hpp"

namespace ferry::transport {

// The host's wait for data that a sender's kernel is to put in a slot. FERRY_WAIT_LIMIT bounds it.
class DataWait {
 public:
  explicit DataWait(int sender) : sender_(sender) {}

  static bool is_bounded() { return settings().wait_limit.count() > 0; }
  // Throws once it has run out.
  void check() const {
    if (is_bounded() && std::chrono::steady_clock::now() - start_ > settings().wait_limit)
      throw Error(Fault::peer, fmt::format("rank {} has not sent its data within FERRY_WAIT_LIMIT", sender_));
  }

 private:
  int sender_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ferry::transport
