// The steps that enqueued messages and collectives share. All need the lock, and may give it up.
#pragma once
#include "transport/stream/launch_queue.hpp"
#include "transport/stream/proxy.hpp"

namespace ferry::transport {

// For a call that its thread would enqueue, and that must wait for the stream instead. It logs the reason, or
// in a capture throws it.
void refuse_to_enqueue(const gpu::UserStream& stream, const char* why);

// The thread's stream, for a call whose GPU buffers are in that context.
gpu::UserStream enqueued_stream_for(gpu::Context& buffers);
// Null unless there is a reason: for any call, and for one with that bound buffer.
const char* why_not_enqueue(const gpu::UserStream& stream);
const char* why_not_enqueue(const gpu::UserStream& stream, const layout::Buffer& buffer);

// The same for one with that rank of the job.
const char* why_not_reach(int rank);
// Throws unless this thread can launch on it.
void check_reach(const gpu::UserStream& stream);

// A slot that has been queued for filling, until its readers have been told. If they never are, it is
// withdrawn.
class Put {
 public:
  Put() = default;
  Put(Put&&) noexcept = default;
  Put& operator=(Put&&) = delete;
  ~Put();

  // Returns why it cannot, or null. The readers are ranks in the job.
  const char* queue(const gpu::UserStream& stream, const layout::Buffer& user, std::span<const int> readers,
                    Topic communicator);
  SlotName name_for(std::size_t reader) const;
  void hand_over();

 private:
  struct Forget {
    void operator()(gpu::Party*) const {}
  };
  std::unique_ptr<gpu::Party, Forget> parties_;
  SlotName name_{};
  SmallList<int> readers_;
  std::map<std::size_t, OutgoingProxy> proxies_;  // by reader
};

// Before the job ends: launches what is queued, and waits until the streams have passed it.
void finish_enqueued_work();

}  // namespace ferry::transport
