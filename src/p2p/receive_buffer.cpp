#include "p2p/receive_buffer.hpp"

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "layout/host_copy.hpp"

namespace ferry::p2p {
namespace {

// Whether a ticket can be read back after the host MPI has received it as this type. Raw bytes that end
// inside an element may be an error.
bool ticket_survives(const datatype::Analysis& type) {
  const auto divides = [](std::size_t bytes) { return bytes != 0 && transport::ticket_bytes % bytes == 0; };
  return type.keeps_bits && (divides(type.basic_bytes) || divides(type.layout.bytes()));
}

}  // namespace

bool is_host_array(const Data& data) {
  if (!data.valid() || (data.pointer == nullptr && data.count > 0)) return false;
  if (gpu::was_on_gpu(address_of(data.pointer))) return false;  // saves a question to the driver
  const datatype::Analysis& type = datatype::analysis_of(data.type);
  return type.dense() && ticket_survives(type) && !data.touches_gpu();
}

void ReceiveBuffer::target_raw_bytes(Address start) {
  first_byte_ = start;
  raw_.emplace(user_.bytes());
  target_ = {pointer_to(start), raw_->count(), raw_->type()};
}

void ReceiveBuffer::place(OperationContext& op, const Data& data) {
  const bool on_gpu = user_.touches_gpu();
  if (!on_gpu && user_.bytes() >= transport::ticket_bytes) {
    target_ = data;
    first_byte_ = user_.contiguous_on_host();
    const bool survives = ticket_survives(datatype::analysis_of(data.type));
    if (!survives && first_byte_ != 0) target_raw_bytes(first_byte_);
    in_place_ = survives || first_byte_ != 0;
    if (in_place_) return;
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
}

// The receive must be posted now, to keep its place in the order. It can go straight into the
// user's buffer only if the default stream has finished with that.
bool ReceiveBuffer::place_on_gpu(OperationContext& op) {
  const auto deadline = std::chrono::steady_clock::now() + tuning::native_receive_patience;
  Address start = compat::start_for_host_mpi(user_);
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

bool ReceiveBuffer::shows(const Secret& secret) const {
  std::uint64_t head = 0;
  if (!on_gpu_) read(&head, sizeof head);
  return head == secret[0];
}

std::optional<transport::Ticket> ReceiveBuffer::take_ticket() {
  if (on_gpu_) return std::nullopt;
  TicketSized bytes;
  read(bytes.data(), bytes.size());
  const auto ticket = transport::take_ticket(bytes.data());
  if (ticket) write(bytes.data(), sizeof(Secret));
  return ticket;
}

}  // namespace ferry::p2p
