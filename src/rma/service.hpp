#pragma once
#include <climits>
#include <deque>
#include <list>

#include "message/engine.hpp"
#include "rma/epochs.hpp"
#include "rma/errand.hpp"
#include "route/letters.hpp"
#include "team/twin.hpp"

namespace ferry::rma {

// Takes its members one at a time, in the order in which they joined.
class Line {
 public:
  std::uint64_t join() { return joined_++; }
  bool is_first(std::uint64_t place) const { return place == left_; }
  void move_on() { ++left_; }

 private:
  std::uint64_t joined_ = 0, left_ = 0;
};

// Ferry's half of a window that has GPU memory on some rank, or may come to: it runs this rank's
// errands, and the orders that others send. The host MPI's window keeps the locks and the epochs.
// Everything here needs the engine's lock.
class Service final : public message::Chore, public std::enable_shared_from_this<Service> {
 public:
  static constexpr int every_rank = INT_MIN;

  // The topic is the same on every rank, and no other window or team has it.
  Service(team::OwnedComm twin, std::uint64_t topic, Scope scope);
  // Both are collective. `memory` is this rank's, in a window that is not dynamic.
  void open(message::Engine::Lock& lock, const Card& card, const layout::Buffer& memory);
  void close(message::Engine::Lock& lock);
  // It serves orders while it waits.
  void barrier(message::Engine::Lock& lock);

  // Both return once every rank that needs to know of served memory does.
  void attach(message::Engine::Lock& lock, const layout::Buffer& memory, MPI_Aint spare = 0);
  // Returns whether the memory was served.
  bool detach(message::Engine::Lock& lock, Address start);

  bool has_room() const;
  void start(std::shared_ptr<Errand> errand);
  // Waits for the errands started so far. Throws the first failure among them that has no request.
  void settle(message::Engine::Lock& lock, int target);

  template <class WriteBody>
  void write(int to, Subject subject, std::uint64_t serial, const WriteBody& write_body) {
    Draft draft;
    Writer out(draft);
    out.put(Heading{subject, rank_, serial});
    write_body(out);
    route::post_letter(team::Effort::links(), job_rank(to), topic_, draft);
  }

  int rank() const { return rank_; }
  int job_rank(int rank) { return message::Communicator::of(twin_.get()).job_rank(rank); }
  MPI_Comm comm() const { return twin_.get(); }
  std::uint64_t next_serial() { return ++serials_; }
  const Directory& directory() const { return directory_; }
  Holdings& holdings() { return holdings_; }
  Epochs& epochs() { return epochs_; }
  Line& line_to(int target) { return lines_[target]; }
  Line& atomic_line() { return atomic_line_; }

  bool advance() noexcept override;
  bool over() const override { return waiting_.empty() && running_.empty() && orders_.empty(); }

 private:
  void hear(int peer, Reader& body);
  void await_notes(message::Engine::Lock& lock);
  void count_served_parts(int change);

  team::OwnedComm twin_;
  std::uint64_t topic_;
  int rank_ = 0, size_ = 0;
  Directory directory_;
  Holdings holdings_;
  Epochs epochs_;
  int served_parts_ = 0;
  int notes_awaited_ = 0;

  std::uint64_t serials_ = 0;
  std::deque<std::shared_ptr<Errand>> waiting_;
  std::vector<std::shared_ptr<Errand>> running_;  // both in the order of their serials
  std::unordered_map<int, Line> lines_;
  std::map<int, std::exception_ptr> failures_;  // by target

  std::list<team::Task<>> orders_;
  Line atomic_line_;
};

}  // namespace ferry::rma
