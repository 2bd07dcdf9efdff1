#include "rma/staged_access.hpp"

#include "datatype/packed_type.hpp"
#include "message/local_copy.hpp"
#include "rma/arithmetic.hpp"

namespace ferry::rma {

// An operation needs its elements as they are, with any padding.
void StagedAccess::StandIn::replace(datatype::Data& data, bool by_element) {
  if (!data.touches_gpu()) return;
  user = data.locate();
  user.bind();
  layout::Layout layout(user.bytes());
  std::size_t room = user.bytes();
  MPI_Datatype element = by_element ? element_of(data.type) : MPI_DATATYPE_NULL;
  if (element != MPI_DATATYPE_NULL) {
    const datatype::Analysis& one = datatype::analysis_of(element);
    data = {nullptr, narrow<MPI_Count>(user.bytes() / one.layout.bytes()), element};
    layout = one.times(data.count);
    room = narrow<std::size_t>(data.count * one.extent);
  } else if (!datatype::analysis_of(data.type).dense()) {
    type = datatype::packed_type(data.type);
    data.type = type.get();
  }
  memory = team::Scratch::on_host(room, user.context());
  copy = memory.holding(layout);
  data.pointer = pointer_to(memory.start());
}

StagedAccess::StagedAccess(message::Engine::Lock& lock, Access access)
    : call_(access.name), rank_(access.rank), bytes_(access.bytes()) {
  origin_.replace(access.origin, access.is_atomic());
  compare_.replace(access.compare, true);
  result_.replace(access.result, access.is_atomic());
  for (StandIn* read : {&origin_, &compare_}) {
    if (read->user.bytes() > 0) message::copy_now(lock, read->user, read->copy, read->user.bytes());
  }
  gate_ = result_.user.dependency();
  pass_on(lock.without([&] { return access.native(access, &request_); }));
  // MPICH 4.0 completes such a request while it still uses the origin's memory.
  if (FERRY_MAY_BE_MPICH != 0 && access.has_request && !access.is_atomic() &&
      !datatype::analysis_of(access.target.type).dense()) {
    pass_on(lock.without([&] {
      message::engine().hand_over();
      return PMPI_Win_flush(access.rank, access.window);
    }));
  }
}

message::State StagedAccess::poll() {
  int done = 0;
  pass_on(PMPI_Test(&request_, &done, MPI_STATUS_IGNORE));
  if (done == 0) return message::State::with_mpi;
  return deliver() ? message::State::complete : message::State::with_ferry;
}

bool StagedAccess::deliver() {
  if (std::exchange(over_, true)) return true;  // a failure below leaves it set
  if (!uploading_ && gate_.satisfied()) {
    uploading_ = true;
    if (has_result()) layout::copy({result_.copy}, {result_.user}, bytes_, upload_);
  }
  over_ = uploading_ && upload_.done();
  if (!over_) return false;
  std::size_t host_bytes = 0;
  for (StandIn* each : {&origin_, &compare_, &result_})
    host_bytes += std::min(bytes_, std::exchange(*each, {}).user.bytes());
  report(call_, rank_, record_, {Route::staged, bytes_, host_bytes, "the window is in host memory there"});
  return true;
}

}  // namespace ferry::rma
