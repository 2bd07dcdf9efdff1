#include "message/landing.hpp"

#include <bit>
#include <chrono>
#include <cstring>

#include "datatype/lazy_handle.hpp"
#include "gpu/ucx_cache.hpp"
#include "layout/host_copy.hpp"
#include "route/native.hpp"

namespace ferry::message {
namespace {

using datatype::Data;

#if FERRY_MAY_BE_OPEN_MPI
// Open MPI writes the whole of a truncated message past the end of a contiguous receive. Ferry's
// own landings therefore end in a gap and one more byte, and come in powers of two so that a few
// types serve them all.
std::size_t rounded_capacity(std::size_t bytes) { return std::bit_ceil(bytes); }

Data own_target(const void* start, std::size_t capacity, std::optional<RawBytes>&) {
  static constinit std::array<LazyHandle<MPI_Datatype>, 64> types{};
  const auto make = [&](MPI_Datatype* made) {
    const RawBytes body(capacity);
    const std::array lengths{body.count(), 1};
    const std::array<MPI_Aint, 2> offsets{0, narrow<MPI_Aint>(capacity) + 1};
    const std::array<MPI_Datatype, 2> parts{body.type(), MPI_BYTE};
    check_mpi(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), made));
    return PMPI_Type_commit(made);
  };
  auto& type = types.at(static_cast<std::size_t>(std::countr_zero(capacity)));
  return {start, 1, type.get(make, [](MPI_Datatype* made) { return PMPI_Type_free(made); })};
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

Landing::Landing(const Data& data, const layout::Buffer& buffer, gpu::StreamDependency* gate)
    : buffer_(buffer), target_(data) {
  if (gate != nullptr && buffer.all_on_gpu() && settle_on_gpu(*gate)) return;
  const std::size_t bytes = buffer.bytes() > 0 ? buffer.bytes() : data.bytes();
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
  if (!on_gpu && bytes <= SmallLanding::capacity) {
    target_ = small_.target();
  } else {
    const std::size_t capacity = rounded_capacity(std::max(bytes, SmallLanding::capacity));
    space_ = gpu::HostSpace(capacity + 2, on_gpu);
    target_ = own_target(pointer_to(space_.start()), capacity, raw_);
  }
  first_byte_ = address_of(target_.pointer);
}

// The receive must be posted now, to keep its place in the order. It can go straight into the
// user's buffer only if the default stream has finished with that.
bool Landing::settle_on_gpu(gpu::StreamDependency& gate) try {
  if (!route::is_worth_passing_natively(buffer_.bytes()) || !route::host_mpi_may_use(buffer_.context()))
    return false;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(20);
  first_byte_ = route::start_for_host_mpi(buffer_);
  while (first_byte_ != 0 && !gate.satisfied()) {
    if (std::chrono::steady_clock::now() > deadline) first_byte_ = 0;
  }
  if (first_byte_ == 0) on_device_ = buffer_.context()->pool().take(buffer_.bytes());
  if (first_byte_ == 0 && !on_device_) return false;
  raw_.emplace(buffer_.bytes());
  in_place_ = first_byte_ != 0;
  if (!in_place_) first_byte_ = on_device_.start();
  gpu::check_ucx_cache(first_byte_, buffer_.bytes());
  target_ = {pointer_to(first_byte_), raw_->count(), raw_->type()};
  return on_gpu_ = true;
} catch (const Error&) {
  return false;  // the upload will meet the same failure, once the message has been taken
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
  if (!on_gpu_) read(&head, sizeof head);
  return head == secret[0];
}

std::optional<route::Ticket> Landing::take_ticket(const route::Job& job) {
  if (on_gpu_) return std::nullopt;
  TicketSized bytes;
  read(bytes.data(), bytes.size());
  const auto ticket = as_ticket(job, bytes);
  const route::Secret blank{};
  if (ticket) write(&blank, sizeof blank);
  return ticket;
}

void Landing::fill(const TicketSized& bytes) { write(bytes.data(), bytes.size()); }

layout::Buffer Landing::payload(std::size_t bytes) {
  if (on_gpu_) return {first_byte_, bytes, buffer_.context()->pool().memory_of(on_device_)};
  return {first_byte_, bytes, space_.use(buffer_.context())};
}

}  // namespace ferry::message
