// How the ranks find out whether they have all enqueued a collective. Each that has sends the others a
// statement. One that has not pays nothing and says nothing, so its helper thread refuses in its name.
#pragma once
#include "coll/collective.hpp"
#include "transport/control.hpp"

namespace ferry::coll {

// This rank's part, from its own statements until it has those of all, or a refusal. It needs the lock.
class Statements : Immovable {
 public:
  // False if a refusal has been sent in this rank's name, which it must then keep to.
  static bool may_be_made(const CallId& id);

  explicit Statements(const CallId& id);
  ~Statements();

  void send(int rank, std::span<const std::byte> statement) const;
  // Asks that rank to refuse at once, unless it has made its statement.
  void hurry(int rank) const;

  bool any_refused() const;
  // Empty until it has come.
  std::optional<Reader> of(int rank) const;

  struct Heard;

 private:
  CallId id_;
  Heard& heard_;
  transport::Inbox listening_{topics::enqueued_collective};
};

// Spans the counting of a call that this rank may enqueue, or make persistent, and what decides that.
class Deciding : Immovable {
 public:
  explicit Deciding(Communicator& communicator) : communicator_(communicator) {
    communicator.deciding = communicator.calls() + 1;
  }
  ~Deciding() { communicator_.deciding = 0; }

 private:
  Communicator& communicator_;
};

// The service that refuses for calls which this rank has made in the ordinary way.
void refuse_ordinary_calls();
// With the channel.
void listen_for_statements();

}  // namespace ferry::coll
