#include "gpu/side_stream.hpp"

#include <map>

namespace ferry::gpu {

// Each thread has its own, so none finds one half made.
SideStream& SideStream::of(const UserStream& user) {
  static auto* const all = new std::map<std::tuple<Context*, StreamHandle*, std::thread::id>, SideStream>;
  SideStream& side = (*all)[{&user.context(), user.handle(), std::this_thread::get_id()}];
  if (side.stream_ != nullptr) return side;
  StreamHandle* const stream = BlockingScope(user.context())->create_stream(true);
  const Current current(user.context());
  for (Events& events : side.events_) events = {device().create_event(), device().create_event()};
  side.stream_ = stream;
  return side;
}

bool SideStream::can_be_had(const UserStream& user) try {
  of(user);
  return true;
} catch (const Error&) {
  return false;
}

void SideStream::mark(const UserStream& user) {
  const Current current(user.context());
  device().record(events_for(user).mark, user.handle());
}

UserStream SideStream::branch(const UserStream& user) {
  const Current current(user.context().checked());
  device().wait_for(events_for(user).mark, stream_);
  return {stream_, user.context()};
}

void SideStream::end_branch(const UserStream& user) {
  const Current current(user.context());
  device().record(events_for(user).end, stream_);
}

void SideStream::rejoin(const UserStream& user) const {
  const Current current(user.context().checked());
  if (user.is_capturing() || user.is_unchanged())
    return device().wait_for(events_for(user).end, user.handle());
  while (!device().happened(events_for(user).end)) std::this_thread::yield();
}

}  // namespace ferry::gpu
