#include "rma/staged_access.hpp"

#include "datatype/elements.hpp"
#include "staging/chunk_pipeline.hpp"

namespace ferry::rma {
namespace {

constexpr const char* on_host_there = "the window is in host memory there";

struct ChunkedAccess : Operation {
  ChunkedAccess(const Access& whole, MPI_Datatype unit)
      : access(whole),
        element(unit),
        one(datatype::analysis_of(unit)),
        origin(whole.origin.locate()),
        result(whole.result.locate()),
        target(datatype::analysis_of(whole.target.type).times(whole.target.count)) {}

  const Access& access;
  MPI_Datatype element;
  const datatype::Analysis& one;
  layout::Buffer origin, result;
  layout::Layout target;
};

Task<> access_chunk(ChunkedAccess& op, staging::Chunk& chunk) {
  const auto count = narrow<MPI_Count>(chunk.size / op.one.layout.bytes());
  const auto room = narrow<std::size_t>(count * op.one.extent);
  staging::Block out =
      co_await chunk.take(op, op.origin.bytes() > 0 ? room : 0, staging::gpu_context_of(op.origin));
  staging::Block in =
      co_await chunk.take(op, op.result.bytes() > 0 ? room : 0, staging::gpu_context_of(op.result));
  const layout::Buffer sent = out.view(op.one.times(count));
  const layout::Buffer fetched = in.view(op.one.times(count));
  Task<> download = op.copy({op.origin, chunk.position}, {sent}, sent.bytes());
  co_await download;
  if (op.failed()) co_return;

  const OwnedType target = datatype::type_of_range(op.target, chunk.position, chunk.size, op.element);
  Access part = op.access;
  part.origin = {pointer_to(out.start()), out ? count : 0, op.element};
  part.result = {pointer_to(in.start()), in ? count : 0, op.element};
  part.target = {nullptr, 1, target.get()};
  MPI_Request request = MPI_REQUEST_NULL;
  submit_pending();
  pass_on(call_blocking([&] { return part.host_call(part, &request); }));
  pass_on(call_blocking([&] { return PMPI_Win_flush(part.rank, part.window); }));
  co_await op.end_of(request);
  Task<> upload = op.copy({fetched}, {op.result, chunk.position}, fetched.bytes());
  co_await upload;
}

}  // namespace

bool access_in_chunks(const Access& access) {
  if (access.bytes() <= staging::slab_bytes()) return false;
  MPI_Datatype element = access.is_atomic() ? datatype::element_of(access.target.type) : MPI_BYTE;
  if (element == MPI_DATATYPE_NULL || !datatype::analysis_of(element).layout.contiguous()) return false;
  ChunkedAccess op(access, element);
  op.record.start();
  op.entry = {Route::staged, access.bytes(), 0, on_host_there};
  for (layout::Buffer* buffer : {&op.origin, &op.result}) buffer->bind();
  const std::size_t size = op.one.layout.bytes();
  op.run(staging::pipeline({access.bytes(), staging::slab_bytes() / 2 / size * size},
                           [&op](staging::Chunk& chunk) { return access_chunk(op, chunk); }));
  op.wait();
  report(access.name, access.rank, op.entry);
  return true;
}

// An operation needs its elements as they are, with any padding.
staging::StagedBuffer StagedAccess::substitute(datatype::Data& data, bool by_element) {
  if (!data.touches_gpu()) return {};
  bytes_held_ += data.bytes();
  MPI_Datatype element = by_element ? datatype::element_of(data.type) : MPI_DATATYPE_NULL;
  if (element == MPI_DATATYPE_NULL) {
    staging::StagedBuffer staged(*this, data, true);
    data = staged.data();
    return staged;
  }
  layout::Buffer user = data.locate();
  user.bind();
  const datatype::Analysis& one = datatype::analysis_of(element);
  const auto count = narrow<MPI_Count>(user.bytes() / one.layout.bytes());
  staging::StagedBuffer staged;
  staged.add({std::move(user), one.times(count)});
  staged.allocate(*this, one.dense() ? 0 : narrow<std::size_t>(one.extent));
  data = {staged.base(), count, element};
  return staged;
}

StagedAccess::StagedAccess(Access access, MPI_Request* host_request) : rank_(access.rank) {
  record.start();
  run(deliver(access.name, access.bytes()));
  origin_ = substitute(access.origin, access.is_atomic());
  compare_ = substitute(access.compare, true);
  result_ = substitute(access.result, access.is_atomic());
  for (const staging::StagedBuffer* read : {&origin_, &compare_}) drive_task(read->download(*this));
  throw_if_failed();
  pass_on(unlocked([&] { return access.host_call(access, host_request); }));
  if (compat::rma_requests_complete_early && access.has_request && !access.is_atomic() &&
      !datatype::analysis_of(access.target.type).dense())
    pass_on(call_blocking([&] { return PMPI_Win_flush(access.rank, access.window); }));
}

Task<> StagedAccess::deliver(const char* call, std::size_t bytes) {
  co_await result_.upload(*this, bytes);
  for (staging::StagedBuffer* each : {&origin_, &compare_, &result_}) *each = staging::StagedBuffer();
  bytes_held_ = 0;
  entry = {Route::staged, bytes, entry.host_bytes, on_host_there};
  if (!failed()) report(call, rank_, entry);
}

}  // namespace ferry::rma
