#include "p2p/receive_buffer.hpp"

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "layout/host_copy.hpp"
#include "p2p/arguments.hpp"

namespace ferry::p2p {
namespace {

// Whether a ticket can be read back after the host MPI has received it as this type. Raw bytes that end
// inside an element may be an error.
bool ticket_survives(const datatype::Analysis& type) {
  const auto divides = [](std::size_t bytes) { return bytes != 0 && transport::ticket_bytes % bytes == 0; };
  return type.keeps_bits && (divides(type.basic_bytes) || divides(type.layout.bytes()));
}

}  // namespace

[[gnu::noinline]] bool is_new_host_array(const Data& data, MPI_Comm comm) {
  if (!data.valid() || (data.pointer == nullptr && data.count > 0)) return false;
  if (gpu::was_on_gpu(address_of(data.pointer))) return false;  // saves a question to the driver
  const datatype::Analysis& type = datatype::analysis_of(data.type);
  if (!type.dense() || !ticket_survives(type) || !is_accepted(data) ||
      (!is_host_only(comm) && data.touches_gpu()))
    return false;
  recently_received.note(data);
  return true;
}

// The host MPI's writes are ordered by the ticket's checksum, and by nothing that a sanitizer can see.
__attribute__((no_sanitize("thread"))) bool begins_with_secret(const void* bytes) {
  std::uint64_t head = 0;
  __builtin_memcpy(&head, bytes, sizeof head);
  return head == engine().job.secret()[0] || head == transport::error_secret[0];
}

bool tickets_may_have_come() {
  const Job& job = engine().job;
  return job.node().own().unclaimed_tickets.load(std::memory_order_relaxed) > 0 ||
         (!job.on_one_node() && job.takes_tickets() && may_call_mpi());
}

void ReceiveBuffer::adopt(const HostMessage& message) {
  first_byte_ = address_of(message.first_byte);
  in_place_ = message.first_byte == message.start;
  if (in_place_) std::memcpy(small_.data(), message.landing.data(), transport::ticket_bytes);
}

void ReceiveBuffer::target_raw_bytes(Address start) {
  first_byte_ = start;
  raw_.emplace(user_.bytes());
  target_ = {pointer_to(start), raw_->count(), raw_->type()};
}

void ReceiveBuffer::place(OperationContext& op, const Data& data, bool may_be_in_place) {
  const bool on_gpu = user_.touches_gpu();
  if (may_be_in_place && !on_gpu && user_.bytes() >= transport::ticket_bytes) {
    target_ = data;
    first_byte_ = user_.contiguous_on_host();
    const datatype::Analysis& type = datatype::analysis_of(data.type);
    const bool takes_raw_bytes = ticket_survives(type) && !type.needs_whole_elements();
    if (!takes_raw_bytes && first_byte_ != 0) target_raw_bytes(first_byte_);
    in_place_ = takes_raw_bytes || first_byte_ != 0;
    if (in_place_) {
      wipe_stale_ticket();
      return read(small_.data(), transport::ticket_bytes);
    }
  }
  const std::size_t bytes = op.failed() ? data.bytes() : user_.bytes();
  guarded_.emplace(std::max(bytes, small_capacity));
  if (on_gpu || bytes > small_capacity) {
    op.catching(
        [&] { block_ = staging::Block::or_sink(op, guarded_->room(), staging::gpu_context_of(user_)); });
    if (!block_) guarded_.emplace(small_capacity);
  }
  first_byte_ = block_ ? block_.start() : address_of(small_.data());
  target_ = {pointer_to(first_byte_), guarded_->count(), guarded_->type()};
  wipe_stale_ticket();
}

// The receive must be posted now, to keep its place in the order. It can go straight into the
// user's buffer only if the default stream has finished with that.
bool ReceiveBuffer::place_on_gpu(OperationContext& op, bool may_be_in_place) {
  const auto deadline = std::chrono::steady_clock::now() + tuning::native_receive_patience;
  Address start = may_be_in_place ? compat::start_for_host_mpi(user_) : 0;
  while (start != 0 && !op.streams_passed()) {
    if (std::chrono::steady_clock::now() > deadline) start = 0;
  }
  if (start == 0) op.attempt([&] { block_ = staging::Block::on_device(user_.bytes(), user_.context()); });
  if (op.failed() || (start == 0 && !block_)) return false;
  in_place_ = start != 0;
  target_raw_bytes(in_place_ ? start : block_.start());
  compat::check_ucx_cache(first_byte_, user_.bytes());
  return on_gpu_ = true;
}

void ReceiveBuffer::read(void* out, std::size_t bytes) const {
  if (first_byte_ == 0) return layout::pack_on_host(user_.runs().front().base, user_.layout(), 0, bytes, out);
  std::memcpy(out, pointer_to(first_byte_), bytes);
}

void ReceiveBuffer::write(const void* in, std::size_t bytes) {
  if (first_byte_ == 0)
    return layout::unpack_on_host(user_.runs().front().base, user_.layout(), 0, bytes, in);
  std::memcpy(pointer_to(first_byte_), in, bytes);
}

bool ReceiveBuffer::shows_secret() const {
  if (on_gpu_) return false;
  if (first_byte_ != 0) return begins_with_secret(pointer_to(first_byte_));
  std::uint64_t head = 0;
  read(&head, sizeof head);
  return begins_with_secret(&head);
}

void ReceiveBuffer::wipe_stale_ticket() {
  if (shows_secret()) fill({});
}

void ReceiveBuffer::wipe_ticket() { in_place_ ? write(small_.data(), transport::ticket_bytes) : fill({}); }

std::optional<transport::Ticket> ReceiveBuffer::ticket() const {
  if (on_gpu_) return std::nullopt;
  TicketSized bytes;
  read(bytes.data(), bytes.size());
  return transport::read_ticket(bytes.data());
}

}  // namespace ferry::p2p
