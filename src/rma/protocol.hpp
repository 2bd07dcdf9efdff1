// What the ranks of a window write to each other.
#pragma once
#include <vector>

#include "rma/access.hpp"
#include "route/exchange.hpp"
#include "team/effort.hpp"

namespace ferry::rma {

enum class Subject : std::uint8_t {
  attached,  // a Region
  detached,  // its start
  noted,     // the answer to those two
  posted,    // MPI_Win_post has exposed my memory to you
  order,     // an Order, the target's layout and a payload
  reply,     // an Outcome, its text and a payload
};

// The start of every letter.
struct Heading {
  Subject subject;
  std::int32_t rank;     // the writer's, in the window
  std::uint64_t serial;  // of the errand
};

// Some of a call, for the target to carry out.
struct Order {
  Verb verb;
  std::uint32_t op;
  std::uint64_t element;
  Address base;
  std::uint64_t at, bytes;  // in the layout's packed form
};

struct Outcome {
  std::uint32_t failed;
  Fault fault;
  std::uint64_t text_bytes;
};

using Draft = std::vector<std::byte>;

// Data that goes with a letter: inside it if it is small, else behind a ticket. A failure is left
// in the effort, whose gate must be open.
class Payload {
 public:
  // The buffer must last until `delivered`. After a failure the payload is empty.
  team::Task<> load(team::Effort& effort, int peer, const layout::Buffer& buffer);
  void write(Writer& out) const;
  team::Task<> delivered(team::Effort& effort);

  // The other end. It answers a ticket even after a failure.
  static team::Task<> unload(team::Effort& effort, int peer, Reader& in, const layout::Buffer& buffer);

 private:
  Draft bytes_;
  route::Exchange::Handle transfer_;
};

// Awaits copies without submitting them, so that those of many calls share a batch.
inline auto copies_of(team::Effort& effort, gpu::Completion& completion) {
  return team::Until([&] { return effort.has_ended(completion); });
}

team::Task<> copy_and_wait(team::Effort& effort, layout::Place from, layout::Place to, std::size_t bytes);

}  // namespace ferry::rma
