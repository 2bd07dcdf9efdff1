// What the ranks of a window tell each other.
#pragma once
#include "rma/access.hpp"
#include "transport/control.hpp"

namespace ferry::rma {

enum class MessageKind : std::uint8_t {
  attached,      // a Region
  detached,      // its start
  acknowledged,  // the answer to those two, and to the next once the lock is granted
  lock,          // whether it is exclusive
  unlock,
  posted,   // MPI_Win_post has exposed my memory to you
  command,  // a Command, the target's layout, and for an atomic call its element's
};

// The start of every message on the window's topic.
struct MessageHeader {
  MessageKind kind;
  std::int32_t rank;  // the sender's, in the window
};

// Some of a call, for the target to carry out. Unless it is a get, a payload follows on its topic. The target
// always answers with one, even if that is empty.
struct Command {
  Verb verb;
  std::uint32_t op;
  // Ferry cannot compute it, and the target's helper thread may not ask the host MPI. So the target first
  // answers with what it holds, and the payload is the result.
  bool origin_combines;
  std::int64_t extent;  // of an element
  std::optional<gpu::Arithmetic> arithmetic;
  Address base;
  std::uint64_t at, bytes;  // in the layout's packed form
  Topic topic = 0;

  Topic answer_topic() const { return subtopic(topic, 0); }
};

}  // namespace ferry::rma
