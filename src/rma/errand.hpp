#pragma once
#include <optional>

#include "rma/directory.hpp"
#include "rma/protocol.hpp"

namespace ferry::rma {

class Service;

// A call on GPU memory at the target, from the origin's side. It is over once the target's memory
// has been read or written.
class Errand {
 public:
  // Inside the user's call. `element` is null unless the call is atomic.
  Errand(Service& service, const Access& access, Spot spot, MPI_Datatype element);

  int rank() const { return rank_; }
  std::uint64_t serial() const { return serial_; }
  // Returns whether it is over.
  bool advance() noexcept;
  void hear(route::Letter reply) { reply_ = std::move(reply); }

  // The failure that no request will report.
  std::exception_ptr unclaimed_failure() const { return has_request_ ? nullptr : effort_.failure(); }
  // For a call with a request.
  message::State poll() const;

 private:
  team::Task<> run();
  // Returns why it did not start the copy, or null.
  const char* copy_directly(gpu::Completion& completion);
  team::Task<> order_in_pieces();
  team::Task<> order(std::size_t at, std::size_t bytes, const layout::Buffer& out, const layout::Buffer& in);
  void read_outcome(Reader& in);
  void give_up_place();

  Service& service_;
  const char* call_;
  int rank_;
  bool has_request_;
  Order order_;
  std::size_t element_bytes_ = 1;
  Spot spot_;
  std::uint64_t serial_;
  std::optional<std::uint64_t> place_;  // in the line of this rank's atomic calls on that target
  team::Effort effort_{nullptr};
  gpu::StreamDependency own_window_;  // if this rank is the target
  layout::Buffer origin_, compare_, result_;
  gpu::Imports::Handle import_;
  std::optional<route::Letter> reply_;
  std::optional<team::Task<>> task_;
};

}  // namespace ferry::rma
