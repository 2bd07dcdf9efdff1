// Between nodes, each has a slot in pinned memory, and the host MPI carries the data from the one to the
// other. A stream waits for that, and any thread that makes driver calls or takes the lock may be held up by
// that very wait. So the proxies have a thread of their own, which does neither.
#pragma once
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// All this needs the lock, and a host MPI that takes calls from any thread.

// The writer's side for one reader. Each filling of the slot is one message with its tag, on the job's
// control communicator. An empty one says that no more will come.
class OutgoingProxy {
 public:
  // It takes that reader's end.
  OutgoingProxy(SlotEndPtr end, int peer);
  OutgoingProxy(OutgoingProxy&&) noexcept;
  ~OutgoingProxy();

  int tag() const;
  void start();

 private:
  std::unique_ptr<class Proxy> proxy_;
};

// The reader's side.
struct IncomingSlot {
  // Both are null if there is no room. May give up the lock.
  static IncomingSlot take(gpu::Context& context, std::size_t bytes, bool repeats);
  // Starts its proxy, and returns the reader's end. Without one, the data is thrown away.
  SlotEndPtr start(int peer, const SlotName& name);

  SlotEndPtr writer, reader;
};

// Before MPI_Finalize, when no other thread may be inside MPI. From then on this service polls them.
void stop_proxy_thread();
void serve_proxies();
// With the channel.
void close_proxies();

}  // namespace ferry::transport
