#pragma once
#include <optional>

#include "datatype/data.hpp"
#include "gpu/host_space.hpp"
#include "message/arrivals.hpp"

namespace ferry::message {

// Whether a ticket can be read back after the host MPI has received it as this type.
bool ticket_survives(const datatype::Analysis& type);

// Room for a small message or a ticket, and how to post it.
struct SmallLanding {
  static constexpr std::size_t capacity = 128;
  datatype::Data target();
  alignas(16) std::array<std::byte, capacity + 16> bytes;
};

// Where the host MPI puts a message: the user's buffer, if that is host memory in which a ticket
// would survive, or else memory of Ferry's own. A GPU-aware host MPI can put it on the GPU.
class Landing {
 public:
  // An empty `buffer` for `data` that is not means that the message is to be thrown away. `gate` is
  // null unless the message will come on the route `native`.
  Landing(const datatype::Data& data, const layout::Buffer& buffer, gpu::StreamDependency* gate);
  Landing(const Landing&) = delete;
  Landing& operator=(const Landing&) = delete;

  // What to post.
  const datatype::Data& target() const { return target_; }
  bool in_place() const { return in_place_; }
  bool on_gpu() const { return on_gpu_; }

  // The host MPI may be writing meanwhile, so this is only a hint.
  bool shows(const route::Secret& secret) const;
  // For a message of a ticket's length. Wipes the secret, lest it be taken for a later ticket.
  std::optional<route::Ticket> take_ticket(const route::Job& job);
  // Puts a message that has been received already where the host MPI would have.
  void fill(const TicketSized& bytes);

  // The first `bytes` of Ferry's own memory, ready for a copy to the user's buffer.
  layout::Buffer payload(std::size_t bytes);
  void give_back() { space_ = gpu::HostSpace(); }

 private:
  bool settle_on_gpu(gpu::StreamDependency& gate);
  void read(void* out, std::size_t bytes) const;
  void write(const void* in, std::size_t bytes);

  const layout::Buffer& buffer_;
  datatype::Data target_;
  bool in_place_ = false;
  bool on_gpu_ = false;
  Address first_byte_ = 0;  // 0 if the landing is not contiguous
  std::optional<RawBytes> raw_;
  gpu::HostSpace space_;
  Lease on_device_;
  SmallLanding small_;
};

}  // namespace ferry::message
