// A collective in one step through slots: each rank puts what the others need of it, and then gets or reduces
// what it needs of them. Use it under the lock.
#pragma once
#include "coll/moves.hpp"
#include "coll/vectors.hpp"
#include "transport/stream/enqueuing.hpp"

namespace ferry::coll {

// A slot, as its writer tells one reader.
struct Offer {
  transport::SlotName name;
  SharedFile::Key pool;
  Address direct;                // instead, for a rank's own block that needs none
  std::int32_t from, to, block;  // members, and the number that the writer has for the block
};

class SlotExchange {
 public:
  SlotExchange(Collective& op, const gpu::UserStream& stream) : op_(op), stream_(stream) {}

  // Inside the user's call. Returns why it cannot, or null.
  const char* put();
  std::span<const Offer> offers() const { return offers_; }
  // Once all ranks have put theirs. Until then, destroying this withdraws them.
  void hand_over();
  // With those for this rank, in the order of the members. It takes every step after a failure.
  void get(std::span<const Offer> offers, const compat::NeighborOrder& order);

 private:
  struct Arrival {
    MoveEnd end;
    gpu::SlotCopy copy;
  };

  const char* put_blocks();
  const char* put_operands();
  const char* put_for(const layout::Buffer& buffer, std::span<const int> members,
                      std::span<const int> blocks);
  bool reserve(int member, std::size_t bytes);
  transport::SlotEndPtr open(const Offer& offer);
  void get_block(const Offer& offer, transport::SlotEndPtr end, const compat::NeighborOrder& order);
  void reduce(std::vector<transport::SlotEndPtr> operands);

  Collective& op_;
  gpu::UserStream stream_;
  RecycledVector<transport::Put> puts_;
  RecycledVector<Offer> offers_;
  RecycledVector<Arrival> arrivals_;
  RecycledVector<transport::IncomingSlot> reserved_;
  Vectors vectors_;
  gpu::Arithmetic arithmetic_{};
};

}  // namespace ferry::coll
