// A mailbox is GPU memory of a receiver's that one sender has mapped, and divides into slots as it likes.
#pragma once
#include "gpu/ipc.hpp"
#include "support/backoff.hpp"
#include "support/range_allocator.hpp"

namespace ferry::transport {

// The longest message that is worth a slot in a mailbox of this rank's.
std::size_t most_bytes_for_own_mailboxes();

// The receiver's side.
class OwnMailbox {
 public:
  // Makes one and tells the sender, unless it has one, or that has just failed. May give up the lock.
  void grant(int sender, gpu::Context& context) noexcept;
  // 0 unless that is its number, it is in this context, and it holds the range.
  Address find(std::uint16_t number, const gpu::Context& context, std::size_t offset,
               std::size_t bytes) const;

 private:
  gpu::Context* context_ = nullptr;
  Lease space_;
  std::uint16_t number_ = 0;
  Retry granting_;
};

// The sender's side. Its slots keep it.
class PeersMailbox {
 public:
  struct Grant {
    gpu::Export allocation;
    Address start;
    std::uint64_t bytes, most_message_bytes, gpu, number;
  };

  explicit PeersMailbox(const Grant& given) : grant(given) { free_.add_slab(grant.start, grant.bytes, 0); }

  // The first context that tries has it, until that is reset.
  bool needs_mapping() { return (context_ == nullptr || !context_->alive()) && !refusal_.lasts(); }
  // May give up the lock.
  void map(int receiver, gpu::Context& context) noexcept;
  // Null unless it is mapped there.
  gpu::Imports::Handle mapping_in(const gpu::Context& context) const {
    return &context == context_ ? import_ : nullptr;
  }
  // In the receiver's addresses. Empty if it is full.
  Lease take(std::size_t bytes) { return {free_, bytes}; }

  const Grant grant;

 private:
  RangeAllocator free_;
  gpu::Context* context_ = nullptr;
  gpu::Imports::Handle import_;
  Backoff refusal_;
};

// With the channel.
void listen_for_mailboxes();

}  // namespace ferry::transport
