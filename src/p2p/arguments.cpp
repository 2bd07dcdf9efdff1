#include "p2p/arguments.hpp"

#include <fmt/format.h>

#include "datatype/contents.hpp"

namespace ferry::p2p {

void check_envelope(const Envelope& envelope, bool receiving) {
  const int peers = Communicator::of(envelope.comm).place().peers;
  const int largest_tag = engine().job.largest_tag();
  const bool special_rank = envelope.rank == MPI_PROC_NULL || (receiving && envelope.rank == MPI_ANY_SOURCE);
  if (!special_rank && (envelope.rank < 0 || envelope.rank >= peers))
    throw Error(Fault::rank, fmt::format("rank {} is not among the communicator's {}", envelope.rank, peers));
  if (!(receiving && envelope.tag == MPI_ANY_TAG) && (envelope.tag < 0 || envelope.tag > largest_tag))
    throw Error(Fault::tag, fmt::format("tag {} is not between 0 and {}", envelope.tag, largest_tag));
}

// The host MPI's own checks may be switched off.
void check_data(const Data& data) {
  if (const int code = datatype::try_message(data, engine().job.alone()); code != MPI_SUCCESS)
    throw Unraised{code};
  if (data.count < 0) throw Error(Fault::count, "the count is negative");
  if (data.count > 0 && !data.valid()) throw Error(Fault::type, "the datatype is null");
  if (data.pointer == nullptr && data.bytes() > 0 && datatype::analysis_of(data.type).layout.low() == 0)
    throw Error(Fault::buffer, "the buffer is null");
}

datatype::KeptData check_and_keep(const Data& data) {
  check_data(data);
  return datatype::KeptData(data);
}

// The call before still has a claim on its allocation, since completing its request would take the lock.
layout::Buffer locate(const Data& data, bool blocking) {
  static constinit gpu::Memory last;
  static constinit std::uint64_t lock_changes = 0;
  static constinit Ticks time = 0;
  check_data(data);
  const Ticks now = ticks();
  const bool follows = Lock::changes() == lock_changes + 2 && now - time < tuning::host_page_lifetime;
  layout::Buffer buffer = data.locate(follows ? std::span(&last, 1) : std::span<gpu::Memory>());
  last = !blocking && buffer.all_on_gpu() ? buffer.runs().front().memory : gpu::Memory{};
  lock_changes = Lock::changes();
  time = now;
  return buffer;
}

}  // namespace ferry::p2p
