// Moves a long buffer a chunk at a time, so that memory stays bounded and the chunks' stages overlap.
#pragma once
#include <functional>

#include "runtime/operation_context.hpp"
#include "staging/pool.hpp"

namespace ferry::staging {

// In bytes, or in any other unit.
struct Chunking {
  std::size_t total, chunk;
  std::size_t depth = tuning::chunks_in_flight;
  std::size_t tail = 0;  // the size of the last chunk, if that is cut off on purpose
  // How many more chunks may be in flight just now, in pageable memory if the pool has no room.
  std::function<std::size_t()> overflow{};
};

// Every chunk of a pipeline must await the same number of `in_order`, `admit` and `take`, or else end early.
class Chunk {
 public:
  std::size_t index = 0, position = 0, size = 0;

  // Whether all earlier chunks have ended.
  bool is_oldest() const { return previous_ == nullptr; }

  // Whether `in_order` would go on at once.
  bool has_turn() const { return previous_ == nullptr || previous_->stage_ > stage_; }

  // Goes on once every earlier chunk has gone on from here.
  auto in_order() {
    return once([this] { return has_turn() && ++stage_ > 0; });
  }
  // The same, and then once `ready()`, which waits for an earlier chunk, or else has a place in a WaitList.
  template <class Ready>
  auto admit(Ready ready) {
    return once([this, ready] { return has_turn() && ready() && ++stage_ > 0; });
  }

  // Back-pressure: a chunk waits until the pool has room. The oldest goes on in pageable memory instead,
  // unless it `drains`, since what fills the pool may be waiting for it. Empty after a failure.
  enum class From { host, draining, device };
  Task<Block> take(OperationContext& op, std::size_t bytes, gpu::Context* context, From from = From::host);

 private:
  friend Task<> pipeline(Chunking chunking, std::function<Task<>(Chunk&)> start);

  const Chunk* previous_ = nullptr;
  bool overflows_ = false;
  unsigned stage_ = 0;
  Task<> task_;
};

// Runs `start`'s task for each chunk, up to `depth` at once. Ranks that cut alike need not have one depth.
Task<> pipeline(Chunking chunking, std::function<Task<>(Chunk&)> start);

}  // namespace ferry::staging
