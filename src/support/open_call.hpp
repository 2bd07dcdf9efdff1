// What the layers beneath an MPI call tell of it, while a report, a timeline or FERRY_WAIT_WARNING asks.
// Otherwise each note costs a branch. None needs the lock.
#pragma once
#include <atomic>

#include "support/ticks.hpp"

namespace ferry {

// Its own thread writes it, and the monitor reads it. Every text is a literal.
struct OpenCall {
  std::atomic<bool> uses_gpu{false};
  std::atomic<const char*> route{nullptr};    // of what it waits for
  std::atomic<const void*> pending{nullptr};  // the Request that it waits for, if that is Ferry's
  std::atomic<int> missing_rank{-1};          // of a collective, in the job
  std::atomic<bool> has_stream{false};
  std::atomic<const void*> stream{nullptr};
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local OpenCall* open_call = nullptr;

// When this rank was last seen to wait for one of the program's streams, and for a peer. A call's time up to
// the first counts as waiting for the stream, then up to the second for the peer, and the rest as moving
// data.
struct LastWaits {
  std::atomic<bool> wanted{false};
  std::atomic<Ticks> stream{0}, peer{0};
  std::atomic<std::atomic<Ticks>*> published_stream{nullptr};  // where the node's ranks can see the first
};
inline constinit LastWaits last_waits;

inline void note_stream_wait(Ticks time) {
  last_waits.stream.store(time, std::memory_order_relaxed);
  if (auto* const published = last_waits.published_stream.load())
    published->store(time, std::memory_order_relaxed);
}

inline void note_peer_wait() {
  if (last_waits.wanted.load(std::memory_order_relaxed))
    last_waits.peer.store(ticks(), std::memory_order_relaxed);
}

// For data that was announced before its sender's stream had made it.
inline void note_peer_wait(const std::atomic<Ticks>& peers_stream_wait) {
  const Ticks time = peers_stream_wait.load(std::memory_order_relaxed);
  if (time > last_waits.peer.load(std::memory_order_relaxed))
    last_waits.peer.store(time, std::memory_order_relaxed);
}

}  // namespace ferry
