// The route `native` for the usual case: an array that the host MPI can be given at once, as it lies. Such a
// message needs little of what a Send or a Receive does, and after the host MPI's own work all of that would
// run from cold caches. All here needs the lock.
#pragma once
#include "p2p/point_to_point.hpp"

namespace ferry::p2p {

class NativeArray {
 public:
  // Nothing if the message takes another route, needs packing, must wait for a stream, or meets a failure.
  // The envelope has been checked.
  static std::optional<NativeArray> of(const Data& data, const Envelope& peer);

  // No earlier send may be queued, and the mode is not `buffered`.
  std::unique_ptr<Operation> start_send(Mode mode, const Envelope& to) const;
  // The host MPI's blocking calls, for when `helper_can_take_over`.
  int send(Mode mode, const Envelope& to) const;
  int receive(const Envelope& from, MPI_Status* user_status) const;

 private:
  NativeArray(void* start, std::size_t bytes, const gpu::Memory& memory)
      : start_(start), bytes_(bytes), memory_(memory) {}

  Entry report_send(const Envelope& to) const;
  template <class Call>
  int block(const Call& call) const;

  void* start_;
  std::size_t bytes_;
  gpu::Memory memory_;
};

}  // namespace ferry::p2p
