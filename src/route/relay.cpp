#include "route/relay.hpp"

#include <algorithm>
#include <list>

#include "layout/copy.hpp"
#include "route/medium.hpp"

namespace ferry::route {
namespace {

constexpr std::size_t most_chunks = 6;
// Enough to keep the link busy. Queueing more would only delay announcing what is ready.
constexpr std::size_t most_bytes_being_staged = MiB;

class Relay : public Leg {
 public:
  Relay(Links& links, Transfer& transfer)
      : links_(links), transfer_(transfer), medium_(medium_of(transfer.method)) {}

 protected:
  void start_copy(Chunk& chunk) {
    if (std::exchange(chunk.copy_started, true)) return;
    const layout::Place user{transfer_.buffer, chunk.position};
    const layout::Place stop{chunk.place};
    transfer_.unless_failed([&] {
      layout::copy(transfer_.sending ? user : stop, transfer_.sending ? stop : user, chunk.bytes, chunk.copy);
      return true;
    });
  }

  Links& links_;
  Transfer& transfer_;
  const Medium& medium_;
  std::list<Chunk> chunks_;
  std::size_t position_ = 0;  // where the next chunk starts
};

class Sender final : public Relay {
 public:
  using Relay::Relay;
  ~Sender() override { links_.bytes_being_staged -= staging_; }

  void hear(const Note& note, Reader&) override {
    if (note.verb != Verb::released || released_ == announced_)
      throw Error(Fault::peer, "a peer broke the protocol");
    ++released_;
  }

  Next step() override {
    if (!transfer_.gate_open()) return Next::poll;
    for (; released_ > 0; --released_, --announced_) chunks_.pop_front();
    // The note leaves at the end of the round, and should not wait for the next copy to be queued.
    if (announce_filled() && position_ < transfer_.bytes) return Next::poll;
    const bool wants_more = position_ < transfer_.bytes && chunks_.size() < most_chunks;
    if (wants_more && fill_next()) return Next::poll;
    if (announced_ < chunks_.size()) return Next::poll;
    // Through device memory the receiver may still refuse, and the buffer be needed again.
    if (position_ == transfer_.bytes && transfer_.method == Method::through_shared) transfer_.mark_complete();
    if (chunks_.empty()) return wants_more ? Next::room : Next::finished;
    return Next::note;
  }

 private:
  bool fill_next() {
    const std::size_t bytes = std::min(medium_.chunk_bytes(transfer_), transfer_.bytes - position_);
    if (links_.bytes_being_staged >= std::max(most_bytes_being_staged, 2 * bytes)) return false;
    Chunk chunk;
    chunk.position = position_;
    chunk.bytes = bytes;
    if (!medium_.reserve(transfer_, chunk, chunks_.empty())) return false;
    position_ += bytes;
    staging_ += bytes;
    links_.bytes_being_staged += bytes;
    start_copy(chunks_.emplace_back(std::move(chunk)));
    return true;
  }

  bool announce_filled() {
    const std::size_t before = announced_;
    auto chunk = std::next(chunks_.begin(), narrow<std::ptrdiff_t>(announced_));
    for (; chunk != chunks_.end() && transfer_.over(chunk->copy); ++chunk, ++announced_) {
      staging_ -= chunk->bytes;
      links_.bytes_being_staged -= chunk->bytes;
      medium_.announce(links_, transfer_, *chunk);
    }
    return announced_ != before;
  }

  // Both count from the oldest chunk held.
  std::size_t announced_ = 0;
  std::size_t released_ = 0;
  std::size_t staging_ = 0;
};

class Receiver final : public Relay {
 public:
  using Relay::Relay;

  void hear(const Note& note, Reader& body) override {
    const auto bytes = body.get<std::size_t>();
    if (note.verb != Verb::chunk || bytes == 0 || bytes > transfer_.bytes - position_)
      throw Error(Fault::peer, "a peer broke the protocol");
    transfer_.note_peer_failure(note);
    Chunk& chunk = chunks_.emplace_back();
    chunk.position = position_;
    chunk.bytes = bytes;
    position_ += bytes;
    medium_.open(links_, transfer_, chunk, body);
  }

  Next step() override {
    for (Chunk& chunk : chunks_) start_copy(chunk);
    while (!chunks_.empty() && transfer_.over(chunks_.front().copy)) {
      chunks_.pop_front();
      links_.channel.send(transfer_.peer, transfer_.note(Verb::released));
    }
    if (!chunks_.empty()) return Next::poll;
    return position_ == transfer_.bytes ? Next::finished : Next::note;
  }
};

}  // namespace

std::unique_ptr<Leg> relay(Links& links, Transfer& transfer) {
  if (transfer.sending) return std::make_unique<Sender>(links, transfer);
  return std::make_unique<Receiver>(links, transfer);
}

}  // namespace ferry::route
