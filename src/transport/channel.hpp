#pragma once
#include <deque>
#include <unordered_map>

#include "runtime/job.hpp"
#include "transport/shm_ring.hpp"

namespace ferry::transport {

// Tags on the job's control communicator.
constexpr int channel_tag = 0, private_tag = 1, first_chunk_tag = 2;
inline int first_proxy_tag(const Job& job) { return job.largest_tag() / 2; }

// An ordered stream of bytes to and from each peer: through shared memory on a node, and otherwise through
// the host MPI, where what is written collects until `flush`, so that a burst costs one message.
class Channel : Immovable {
 public:
  // Takes what it can of the bytes that have come from a peer, and returns how many that was.
  using Listener = std::size_t (*)(int peer, std::span<const std::byte> bytes);

  Channel(const Job& job, Listener listener);
  ~Channel();

  // Bytes are appended to this, and then `written` is called. The first eight of a message are never all 0.
  std::vector<std::byte>& outgoing(int peer) { return link_to(peer).out; }
  // `news` is for the doorbell of a peer on this node.
  void written(int peer, std::uint32_t news, bool in_burst);
  // What is for another node waits for a thread that may call MPI.
  void flush();
  bool sending_to(int peer) { return link_to(peer).listed; }
  bool sending() const { return !unsent_.empty() || !packets_.empty(); }

  // One short message for another node, which the peer need not poll for. It has that message
  // once `delivered` says so of the returned number.
  std::uint64_t send_synchronously(int peer, std::vector<std::byte> message);
  bool delivered(std::uint64_t number) const { return number <= packets_sent_ - packets_.size(); }

  void read_rings();
  // It also lets the host MPI make progress.
  void read_packets();
  // Whether that would find a new message. It needs no lock, and makes no MPI call.
  bool packet_has_come() { return std::atomic_ref(inbox_[0]).load() != 0; }

  // Looks for peers on this node that have died, and returns whether it found another.
  bool take_roll_call();
  bool has_died(int peer) { return any_died_ && ring_to(peer) != nullptr && ring_to(peer)->dead; }
  bool any_died() const { return any_died_; }

 private:
  struct Link {
    int peer = 0;
    std::vector<std::byte> out, in;
    std::size_t sent = 0;  // of `out`
    bool listed = false;   // in `unsent_`
  };
  struct RingLink : Link {
    ShmRing to, from;
    Doorbell* doorbell;
    std::uint32_t news = 0;  // of what is in `out`
    unsigned collected = 0;  // messages of a burst, since the last write
    bool dead = false;
  };
  struct Packets {
    std::vector<std::byte> bytes;
    std::vector<MPI_Request> requests;
  };

  RingLink* ring_to(int peer);
  Link& link_to(int peer);
  bool write_ring(RingLink& link);
  void send_packets(int peer, std::vector<std::byte> bytes, bool synchronously);
  void deliver(Link& link);
  void note_sending();

  const Job& job_;
  Listener listener_;
  std::vector<RingLink> rings_;  // by local index
  std::unordered_map<int, Link> links_;
  std::vector<int> unsent_;
  std::deque<Packets> packets_;
  std::uint64_t packets_sent_ = 0;
  bool counted_as_urgent_ = false, any_died_ = false;
  std::array<std::uint64_t, 496> inbox_{};  // within every MPI's eager limit
  MPI_Request listening_ = MPI_REQUEST_NULL;
};

}  // namespace ferry::transport
