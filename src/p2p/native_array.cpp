#include "p2p/native_array.hpp"

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "gpu/platform.hpp"
#include "p2p/receive.hpp"
#include "p2p/send_queue.hpp"
#include "transport/selection.hpp"

namespace ferry::p2p {
namespace {

// It asks now, so it needs no mark unless the answer is no.
bool are_streams_idle(gpu::Context& context) {
  gpu::StreamDependency dependency;
  dependency.add(context, true);
  return dependency.satisfied();
}

Task<> native_request(Operation& operation, MPI_Request request) {
  co_await Until([&] {
    const compat::ContextForHostMpi context;
    return operation.has_ended(request);
  });
}

}  // namespace

std::optional<NativeArray> NativeArray::of(const Data& data, const Envelope& peer) try {
  if (peer.rank < 0 || !engine().job.reaches_natively(Communicator::of(peer.comm).job_rank(peer.rank)) ||
      gpu::enqueued_stream() != gpu::no_stream || !gpu::driver_in_use() || !data.valid() ||
      !is_accepted(data))
    return std::nullopt;
  const datatype::Analysis& type = datatype::analysis_of(data.type);
  if (type.extent <= 0 || !type.dense()) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(layout::checked_product(data.count, type.extent));
  if (bytes == 0 || !compat::suits_gpu_aware_mpi(bytes)) return std::nullopt;
  const Address start = address_of(data.pointer);
  gpu::Memory memory = gpu::locate(start);
  if (!memory.exportable || !memory.covers(start, start + bytes)) return std::nullopt;
  memory.context = &gpu::context_of(memory);
  if (!compat::host_mpi_may_use(memory.context) || !are_streams_idle(*memory.context)) return std::nullopt;
  compat::check_ucx_cache(start, bytes);
  return NativeArray(data.writable(), bytes, memory);
} catch (...) {
  return std::nullopt;  // a Send or a Receive meets it again, and tells the peer
}

Entry NativeArray::report_send(const Envelope& to) const {
  const Entry entry{Route::native, bytes_, 0, transport::why_sent_natively};
  report_sent(entry, to, memory_.context->gpu());
  return entry;
}

template <class Call>
int NativeArray::block(const Call& call) const {
  const RawBytes raw(bytes_);
  const compat::ContextForHostMpi context;
  if (open_call != nullptr) open_call->route = name_of(Route::native).data();
  const int code = call_blocking([&] { return call(Data{start_, raw.count(), raw.type()}); });
  note_peer_wait();
  gpu::prepare_after_wait();
  return code;
}

std::unique_ptr<Operation> NativeArray::start_send(Mode mode, const Envelope& to) const {
  auto operation = std::make_unique<Operation>();
  operation->record.start();
  operation->entry = report_send(to);
  MPI_Request request = MPI_REQUEST_NULL;
  operation->catching([&] {  // the other half of an MPI_Sendrecv must go on
    const RawBytes raw(bytes_);
    const compat::ContextForHostMpi context;
    pass_on(host_isend(without_ready(mode), {start_, raw.count(), raw.type()}, to, &request));
  });
  operation->run(native_request(*operation, request));
  note_send_started();
  return operation;
}

int NativeArray::send(Mode mode, const Envelope& to) const {
  Record record = Record::started();
  const Entry entry = report_send(to);
  pass_on(block([&](const Data& raw) { return host_send(without_ready(mode), raw, to); }));
  record.finish(entry);
  return MPI_SUCCESS;
}

int NativeArray::receive(const Envelope& from, MPI_Status* user_status) const {
  Record record = Record::started();
  MPI_Status status = empty_status();
  const int code = block([&](const Data& raw) {
    return FERRY_LARGE(PMPI_Recv)(start_, HostCount{raw.count}, raw.type, from.rank, from.tag, from.comm,
                                  &status);
  });
  const std::size_t sent = received_bytes(status);
  if (code != MPI_SUCCESS || sent == 0 || sent == transport::ticket_bytes) {
    Receive receive({address_of(start_), bytes_, memory_}, from.comm, code, status);
    receive.record = record;
    return receive.wait(user_status);
  }
  const Entry entry{Route::native, sent, 0, transport::why_received_natively};
  report_received(entry, status);
  record.finish(entry);
  copy_status(status, user_status);
  return MPI_SUCCESS;
}

}  // namespace ferry::p2p
