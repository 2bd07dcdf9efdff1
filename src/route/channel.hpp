#pragma once
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "datatype/host_mpi.hpp"
#include "support/wire.hpp"

namespace ferry::route {

enum class Verb : std::uint8_t {
  // About one transfer.
  accept,    // receiver: how many bytes, and by which method
  refuse,    // sender: that method does not work here
  exposed,   // here is my buffer; copy it
  chunk,     // sender: the next part is ready, or in a pipeline, the first is coming
  released,  // receiver: I have finished with the oldest chunk
  done,      // the transfer is over
  // About the pair of ranks.
  freed,          // close your mapping of this allocation
  table,          // keep this block table
  forget_tables,  // drop all that you keep
  letter,         // for a collective; `transfer` is the topic
};

// The head of a control message. A body of `body_bytes` follows it.
struct Note {
  Verb verb{};
  std::uint8_t attempt = 0;  // counts the methods tried, so that late notes are known as such
  std::uint8_t failed = 0;
  std::uint8_t unused = 0;
  std::uint32_t body_bytes = 0;
  std::uint64_t transfer = 0;  // as the reader numbers it
};

// An ordered stream of notes to and from each peer, over the host MPI. Notes collect until
// `flush`, so a burst costs one message.
class Channel {
 public:
  using Listener = std::function<void(int peer, const Note&, Reader& body)>;
  static constexpr int note_tag = 0;
  static constexpr int stand_in_tag = 1;
  static constexpr int alarm_tag = 2;
  static constexpr int first_payload_tag = 3;

  explicit Channel(MPI_Comm control);
  void close();

  template <class WriteBody>
  void send(int peer, Note note, const WriteBody& write_body) {
    std::vector<std::byte>& out = outgoing(peer);
    const std::size_t start = out.size();
    out.resize(start + sizeof note);
    Writer writer(out);
    write_body(writer);
    note.body_bytes = narrow<std::uint32_t>(out.size() - start - sizeof note);
    std::memcpy(&out[start], &note, sizeof note);
  }
  void send(int peer, const Note& note) {
    send(peer, note, [](Writer&) {});
  }

  void flush();
  // Returns whether anything came. It takes all that has, so that the copies which follow share a
  // batch. Also lets the host MPI make progress.
  bool receive(const Listener& listener);
  bool sending() const { return !unsent_.empty() || !in_flight_.empty(); }

 private:
  struct Streams {
    std::vector<std::byte> out, in;
  };
  struct Flight {
    std::vector<std::byte> bytes;
    std::vector<MPI_Request> requests;
  };
  std::vector<std::byte>& outgoing(int peer);
  void launch(int peer);
  void deliver(int peer, std::size_t bytes, const Listener& listener);

  MPI_Comm control_;
  std::array<std::byte, 3968> inbox_{};  // within every MPI's eager limit
  MPI_Request listening_ = MPI_REQUEST_NULL;
  std::unordered_map<int, Streams> peers_;
  std::vector<int> unsent_;
  std::deque<Flight> in_flight_;
  std::vector<Flight> spare_;
};

}  // namespace ferry::route
