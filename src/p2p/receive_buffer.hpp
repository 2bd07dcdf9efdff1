#pragma once
#include "compat/truncation.hpp"
#include "datatype/recent_host_array.hpp"
#include "p2p/unexpected_queue.hpp"
#include "staging/pool.hpp"

namespace ferry::p2p {

[[gnu::tls_model("initial-exec")]] inline thread_local constinit datatype::RecentHostArray recently_received;
bool is_new_host_array(const Data& data, MPI_Comm comm);

// Whether it is an array in host memory in which a ticket would survive, whose size then goes to `bytes`.
// Such receives are most of a program's, and must cost next to nothing; GCC's copies of an optional
// stall the CPU. Needs no lock.
[[gnu::always_inline]] inline bool is_host_array(const Data& data, MPI_Comm comm, std::size_t& bytes) {
  static_assert(transport::ticket_bytes % 32 == 0);
  LazyTicks now;
  bytes = recently_received.bytes_of(data, now);
  if (bytes != 0) return true;
  if (!is_new_host_array(data, comm)) return false;
  bytes = data.bytes();
  return true;
}
inline bool is_host_array(const Data& data, MPI_Comm comm) {
  std::size_t bytes = 0;
  return is_host_array(data, comm, bytes);
}

// These need no lock either. The host MPI may be writing meanwhile, so the first is only a hint.
bool begins_with_secret(const void* bytes);
// Memory that the host MPI has freed may hold a copy of an old ticket, which the helper would take for new.
inline void wipe_stale_ticket(void* bytes) {
  if (begins_with_secret(bytes)) explicit_bzero(bytes, transport::ticket_bytes);
}
// Whether a posted receive may hold a ticket that this thread can claim.
bool tickets_may_have_come();

// Where the host MPI puts a message: the user's buffer, if that is host memory in which a ticket would
// survive, or else memory of Ferry's own. A GPU-aware host MPI can put it on the GPU.
class ReceiveBuffer : Immovable {
 public:
  explicit ReceiveBuffer(const layout::Buffer& user) : user_(user) {}

  // Once the user's buffer is located. If `op` has failed, the message is to be thrown away.
  void place(OperationContext& op, const Data& data, bool may_be_in_place);
  // Instead, for the route `native`. Returns false if there is no room.
  bool place_on_gpu(OperationContext& op, bool may_be_in_place);

  // Instead, for one that has been posted as a host message.
  void adopt(const HostMessage& message);
  // Or that the host MPI has put in the user's GPU buffer.
  void adopt_on_gpu() { in_place_ = on_gpu_ = true; }

  // What to post.
  const Data& target() const { return target_; }
  bool in_place() const { return in_place_; }
  bool on_gpu() const { return on_gpu_; }

  // The host MPI may be writing meanwhile, so this is only a hint.
  bool shows_secret() const;
  // The same, but sure: the host MPI has written all of one.
  std::optional<transport::Ticket> ticket() const;
  // The message behind it may be shorter, so the user's buffer gets back the bytes that it had.
  void wipe_ticket();
  // Puts a message that has been received already where the host MPI would have.
  void fill(const TicketSized& bytes) { write(bytes.data(), bytes.size()); }

  // The first `bytes` of Ferry's own memory, ready for a copy to the user's buffer.
  layout::Buffer payload(std::size_t bytes) {
    return block_ ? block_.view(bytes) : layout::Buffer(first_byte_, bytes);
  }
  // That memory, for a receive into GPU memory.
  staging::Block take_block() { return std::exchange(block_, {}); }
  void read(void* out, std::size_t bytes) const;

 private:
  static constexpr std::size_t small_capacity = 128;

  void target_raw_bytes(Address start);
  void wipe_stale_ticket();
  void write(const void* in, std::size_t bytes);

  const layout::Buffer& user_;
  Data target_;
  bool in_place_ = false, on_gpu_ = false;
  Address first_byte_ = 0;  // 0 if the target is not contiguous
  std::optional<RawBytes> raw_;
  std::optional<compat::GuardedBytes> guarded_;
  staging::Block block_;
  // The target, or what the user's buffer began with if that is.
  alignas(16) std::array<std::byte, small_capacity + compat::GuardedBytes::guard_bytes> small_;
};

}  // namespace ferry::p2p
