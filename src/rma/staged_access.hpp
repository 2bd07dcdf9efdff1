// A call on host memory at the target, which the host MPI carries out on host copies of this rank's GPU
// buffers. Their streams must have passed.
#pragma once
#include "rma/access.hpp"
#include "runtime/operation.hpp"
#include "staging/staged_buffer.hpp"

namespace ferry::rma {

// With whole copies, which must last until the host MPI has completed the call. Poll it only after that.
class StagedAccess final : public Operation {
 public:
  // Makes the host MPI's call.
  StagedAccess(Access access, MPI_Request* host_request);

  int rank() const { return rank_; }
  bool has_result() const { return !result_.empty(); }
  // Of the copies that it still holds.
  std::size_t bytes_held() const { return bytes_held_; }

 private:
  staging::StagedBuffer substitute(datatype::Data& data, bool by_element);
  Task<> deliver(const char* call, std::size_t bytes);

  int rank_;
  std::size_t bytes_held_ = 0;
  staging::StagedBuffer origin_, compare_, result_;
};

// Under a lock, a call can be completed before its epoch ends. So a long one is made in chunks, and is over
// on return. Returns false, having done nothing, for a call that is short or cannot be cut.
bool access_in_chunks(const Access& access);

}  // namespace ferry::rma
