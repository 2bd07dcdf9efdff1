#pragma once
#include "coll/team.hpp"
#include "coll/usage.hpp"
#include "gpu/user_stream.hpp"
#include "runtime/engine.hpp"
#include "transport/skip_detector.hpp"

namespace ferry::coll {

// What has a topic of its own within a collective, or a chunk of one. Other steps follow each other on one.
enum class Strand : std::uint8_t { agreement, pairs, chunks, nccl };
inline Topic strand(Topic topic, Strand which, std::uint64_t number = 0) {
  return subtopic(subtopic(topic, static_cast<std::uint64_t>(which)), number);
}

// A call, and what follows from its arguments on this rank.
struct Arguments {
  const Call& call;
  const Shape& shape;
  const std::optional<Usage>& usage;
  bool enqueues = false;  // then it follows no stream until it is told to
};

// This rank's part in one collective.
class Collective final : public Operation {
 public:
  // Inside the user's call, whose streams it follows. `in_call` says that it gives the host MPI its data
  // before that call returns. The arguments must outlive it, which `owner` may see to.
  Collective(const Arguments& arguments, const CallId& named, bool in_call,
             std::shared_ptr<const void> owner = {});

  // In the thread of the user's call.
  void follow_streams();
  // One of the call's buffers, or a part of one, from any thread. Empty after a failure.
  layout::Buffer buffer_of(const datatype::Data& data);
  // Where the first GPU buffer is; null if this rank has none.
  gpu::Context* context() const { return allocations_.empty() ? nullptr : allocations_.front().context; }

  // Makes the blocking call with these arguments, which are on the host.
  int block_in_host_mpi(const Call& staged) const;

  // Only if the ranks can work together.
  Group& group() const { return *shared_group; }
  Topic topic() const { return id.topic(); }
  // Counts and logs the call, if it succeeded with a GPU buffer on this rank.
  void report() {
    if (usage && usage->touches_gpu) report(usage->bytes);
  }
  void report(std::size_t bytes);

  const Call& call;
  const Shape& shape;
  const std::optional<Usage>& usage;
  const CallId id;
  std::shared_ptr<Group> shared_group;
  std::shared_ptr<Team> team;  // null unless it may need one
  std::shared_ptr<const struct Agreement> agreement;
  std::shared_ptr<transport::SkipDetector> skips;  // until the agreement takes it
  std::shared_ptr<class EnqueuedCall> enqueued;    // null unless it is left to the stream, or may be
  // For a blocking call that its thread would enqueue. NCCL can take it where slots cannot, so the refusal to
  // capture it becomes its error only once it goes another way.
  std::optional<gpu::UserStream> stream;
  std::exception_ptr refusal;
  bool has_had_gpu_buffer = false;  // this rank, in a call of this kind on this communicator
  // Whether each of the call's buffers is one allocation that a peer can map, all in one context, and aligned
  // for any kernel.
  bool has_plain_buffers() const { return plain_ && context() != nullptr && !failed(); }
  // Each member's GPU, if the agreement has shown that all have plain buffers, on one node.
  RecycledVector<std::uint64_t> plain_gpus;

 private:
  void admit(const datatype::Data& data);

  std::shared_ptr<const void> owner_;
  RecycledVector<gpu::Memory> allocations_;  // the first few on a GPU, and one in each context
  bool plain_ = true, in_call_;
};

}  // namespace ferry::coll
