// Ranks that give a collective different sizes, which MPI forbids and may report, can differ on whether it
// needs an agreement. One that has skipped it pays nothing and says nothing, so it is asked after a while.
#pragma once
#include <chrono>

#include "runtime/topic.hpp"
#include "support/immovable.hpp"

namespace ferry::transport {

// It lasts until this rank has sent and heard all the words of a call's agreement. It needs the lock.
class SkipDetector : Immovable {
 public:
  // In the agreement's result, if any member has skipped it.
  static constexpr std::uint64_t word = 256;

  explicit SkipDetector(const CallId& id);
  ~SkipDetector();

  // Poll this while that rank's word is awaited.
  bool has_skipped(int peer);
  bool any_skipped() const { return any_skipped_; }

  // With the channel.
  static void listen();

 private:
  CallId id_;
  int answered_ = -1;  // a rank that will send no more words
  bool any_skipped_ = false;
  unsigned polls_ = 0;
  std::chrono::steady_clock::time_point next_question_{};
};

}  // namespace ferry::transport
