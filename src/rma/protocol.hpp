// What the ranks of a window tell each other.
#pragma once
#include "rma/access.hpp"
#include "transport/control.hpp"

namespace ferry::rma {

enum class MessageKind : std::uint8_t {
  attached,      // a Region
  detached,      // its start
  acknowledged,  // the answer to those two
  posted,        // MPI_Win_post has exposed my memory to you
  command,       // a Command, and the target's layout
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
  std::uint64_t element;
  Address base;
  std::uint64_t at, bytes;  // in the layout's packed form
  Topic topic = 0;

  Topic answer_topic() const { return subtopic(topic, 0); }
};

}  // namespace ferry::rma
