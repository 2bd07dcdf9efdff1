#include "message/landing.hpp"

#include <atomic>
#include <bit>
#include <cstring>

#include "layout/host_copy.hpp"

namespace ferry::message {
namespace {

using datatype::Data;

#ifdef OPEN_MPI
// Open MPI writes the whole of a truncated message past the end of a contiguous receive. Ferry's
// own landings therefore end in a gap and one more byte, and come in powers of two so that a few
// types serve them all.
std::size_t rounded_capacity(std::size_t bytes) { return std::bit_ceil(bytes); }

Data own_target(const void* start, std::size_t capacity, std::optional<RawBytes>&) {
  static std::array<std::atomic<MPI_Datatype>, 64> types{};
  auto& type = types.at(static_cast<std::size_t>(std::countr_zero(capacity)));
  if (type.load(std::memory_order_acquire) == nullptr) {
    const RawBytes body(capacity);
    const std::array lengths{body.count(), 1};
    const std::array<MPI_Aint, 2> offsets{0, narrow<MPI_Aint>(capacity) + 1};
    const std::array<MPI_Datatype, 2> parts{body.type(), MPI_BYTE};
    MPI_Datatype made = MPI_DATATYPE_NULL;
    check_mpi(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), &made));
    check_mpi(PMPI_Type_commit(&made));
    type.store(made, std::memory_order_release);
  }
  return {start, 1, type.load(std::memory_order_acquire)};
}
#else
std::size_t rounded_capacity(std::size_t bytes) { return bytes; }

Data own_target(const void* start, std::size_t capacity, std::optional<RawBytes>& raw) {
  raw.emplace(capacity);
  return {start, raw->count(), raw->type()};
}
#endif

}  // namespace

// Raw bytes that end inside an element are an error on MPICH.
bool ticket_survives(const datatype::Analysis& type) {
  const auto divides = [](std::size_t bytes) { return bytes != 0 && route::ticket_bytes % bytes == 0; };
  return type.keeps_bits && (divides(type.basic_bytes) || divides(type.layout.bytes()));
}

Data SmallLanding::target() {
  std::optional<RawBytes> raw;
  return own_target(bytes.data(), capacity, raw);
}

Landing::Landing(const Data& data, const layout::Buffer& buffer) : buffer_(buffer), target_(data) {
  const bool on_gpu = buffer.touches_gpu();
  if (!on_gpu && buffer.bytes() >= route::ticket_bytes) {
    first_byte_ = buffer.contiguous_on_host();
    in_place_ = ticket_survives(datatype::analysis_of(data.type));
    if (!in_place_ && first_byte_ != 0) {
      in_place_ = true;
      raw_.emplace(buffer.bytes());
      target_ = {pointer_to(first_byte_), raw_->count(), raw_->type()};
    }
    if (in_place_) return;
  }
  if (!on_gpu && buffer.bytes() <= SmallLanding::capacity) {
    target_ = small_.target();
  } else {
    const std::size_t capacity = rounded_capacity(std::max(buffer.bytes(), SmallLanding::capacity));
    space_ = gpu::HostSpace(capacity + 2, on_gpu);
    target_ = own_target(pointer_to(space_.start()), capacity, raw_);
  }
  first_byte_ = address_of(target_.pointer);
}

void Landing::read(void* out, std::size_t bytes) const {
  if (first_byte_ != 0) {
    std::memcpy(out, pointer_to(first_byte_), bytes);
  } else {
    layout::pack_on_host(buffer_.runs().front().base, buffer_.layout(), 0, bytes, out);
  }
}

void Landing::write(const void* in, std::size_t bytes) {
  if (first_byte_ != 0) {
    std::memcpy(pointer_to(first_byte_), in, bytes);
  } else {
    layout::unpack_on_host(buffer_.runs().front().base, buffer_.layout(), 0, bytes, in);
  }
}

bool Landing::shows(const route::Secret& secret) const {
  std::uint64_t head = 0;
  read(&head, sizeof head);
  return head == secret[0];
}

std::optional<route::Ticket> Landing::take_ticket(const route::Job& job) {
  TicketSized bytes;
  read(bytes.data(), bytes.size());
  const auto ticket = as_ticket(job, bytes);
  const route::Secret blank{};
  if (ticket) write(&blank, sizeof blank);
  return ticket;
}

void Landing::fill(const TicketSized& bytes) { write(bytes.data(), bytes.size()); }

layout::Buffer Landing::payload(std::size_t bytes) {
  return {first_byte_, bytes, space_.use(buffer_.context())};
}

}  // namespace ferry::message
