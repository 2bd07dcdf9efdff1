#pragma once
#include "gpu/user_stream.hpp"

namespace ferry::gpu {

// A stream of Ferry's for work that belongs at a place which one of the program's streams has left behind. In
// a capture it is a branch of the graph.
class SideStream : Immovable {
 public:
  // These need the lock. The first two may give it up.
  static bool can_be_had(const UserStream& user);
  static SideStream& of(const UserStream& user);
  // Notes the program's stream's present place.
  void mark(const UserStream& user);
  // Returns this stream, put behind that place. Follow the work on it with `end_branch`.
  UserStream branch(const UserStream& user);
  void end_branch(const UserStream& user);

  // Puts the program's stream behind that work. If it has begun a capture since, the host waits instead.
  void rejoin(const UserStream& user) const;

 private:
  // An event that a capture has recorded cannot be asked about.
  struct Events {
    EventHandle *mark = nullptr, *end = nullptr;
  };
  const Events& events_for(const UserStream& user) const { return events_.at(user.is_capturing() ? 1 : 0); }

  StreamHandle* stream_ = nullptr;
  std::array<Events, 2> events_{};
};

}  // namespace ferry::gpu
