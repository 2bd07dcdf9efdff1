#pragma once
#include "message/engine.hpp"
#include "rma/access.hpp"
#include "team/scratch.hpp"

namespace ferry::rma {

// A call on host memory at the target, which the host MPI carries out on host copies of this rank's
// GPU buffers. Keep it until it is over.
class StagedAccess {
 public:
  // Makes the host MPI's call.
  StagedAccess(message::Engine::Lock& lock, Access access);

  int rank() const { return rank_; }
  bool has_result() const { return result_.user.bytes() > 0; }
  bool over() const { return over_; }
  // For a call with a request.
  message::State poll();
  // Once the host MPI has completed the call: one step of delivering its result. Returns `over`.
  bool deliver();

 private:
  struct StandIn {
    // Points `data` at a host copy, if it is on a GPU.
    void replace(datatype::Data& data, bool by_element);

    layout::Buffer user, copy;
    team::Scratch memory;
    OwnedType type;
  };

  Record record_ = Record::started();
  const char* call_;
  int rank_;
  std::size_t bytes_;
  StandIn origin_, compare_, result_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  gpu::StreamDependency gate_;
  bool uploading_ = false, over_ = false;
  gpu::Completion upload_;
};

}  // namespace ferry::rma
