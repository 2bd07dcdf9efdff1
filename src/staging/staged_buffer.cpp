#include "staging/staged_buffer.hpp"

#include "datatype/packed_type.hpp"

namespace ferry::staging {

void StagedBuffer::pack(layout::Buffer&& user, Block&& block) {
  block_ = block ? std::move(block) : Block::on_host(user.bytes(), gpu_context_of(user));
  base_ = block_.start();
  layout::Buffer copy = block_.view(user.bytes());
  Part& part = parts_.emplace_back();
  part.user = std::move(user);
  part.copy = std::move(copy);
}

StagedBuffer::StagedBuffer(OperationContext& op, const datatype::Data& user, bool blocking, Use use)
    : data_(user) {
  Part part{{}, layout::Layout(user.bytes())};
  op.prepare([&] {
    part.user = user.locate();
    op.follow(part.user, blocking);
  });
  if (const datatype::Analysis& type = datatype::analysis_of(user.type); !type.dense()) {
    const bool spaced = use == Use::peer && type.needs_whole_elements();
    packed_type_ = spaced ? datatype::spaced_type(user.type) : datatype::packed_type(user.type);
    data_.type = packed_type_.get();
    if (spaced) part.layout = datatype::analysis_of(data_.type).times(user.count);
  }
  add(std::move(part));
  allocate(op);
  data_.pointer = base();
}

void StagedBuffer::allocate(OperationContext& op, std::size_t slack) {
  constexpr std::int64_t alignment = 64;
  std::int64_t low = INT64_MAX;
  std::int64_t high = INT64_MIN;
  for (const Part& part : parts_) {
    low = std::min(low, part.layout.low());
    high = std::max(high, part.layout.high());
  }
  low = (low - narrow<std::int64_t>(slack)) & -alignment;
  const std::size_t bytes = narrow<std::size_t>(high - low) + slack;
  gpu::Context* context = nullptr;
  for (const Part& part : parts_) context = context != nullptr ? context : gpu_context_of(part.user);
  block_ = Block::or_sink(op, bytes, context);
  for (Part& part : parts_) op.attempt([&] { part.copy = block_.view(part.layout, -low); });
  base_ = displaced(block_.start(), -low);
}

Task<> StagedBuffer::download(OperationContext& op) const { return copy_parts(op, false, SIZE_MAX); }

Task<> StagedBuffer::upload(OperationContext& op, std::size_t most_bytes) const {
  return copy_parts(op, true, most_bytes);
}

const StagedBuffer::Part* StagedBuffer::sole_part(bool uploads) const {
  const auto flag = uploads ? &Part::written : &Part::read;
  return std::ranges::count_if(parts_, flag) == 1 ? std::ranges::find_if(parts_, flag) : nullptr;
}

Task<> StagedBuffer::copy_parts(OperationContext& op, bool uploads, std::size_t most_bytes) const {
  gpu::Completion completion;
  for (const Part& part : parts_) {
    if (!(uploads ? part.written : part.read)) continue;
    co_await Until([&] {
      return op.start_copy({uploads ? part.copy : part.user}, {uploads ? part.user : part.copy},
                           std::min(most_bytes, part.user.bytes()), completion);
    });
  }
  co_await op.end_of(completion);
}

HostCopy::HostCopy(OperationContext& op, std::size_t bytes, gpu::Context* context) {
  op.attempt([&] {
    block = Block::on_host(bytes, context);
    buffer = block.view(bytes);
  });
}

Task<HostCopy> copy_to_host(OperationContext& op, const layout::Buffer& from, std::size_t bytes) {
  HostCopy copy(op, bytes, gpu_context_of(from));
  Task<> download = op.copy({from}, {copy.buffer}, bytes);
  co_await download;
  co_return copy;
}

}  // namespace ferry::staging
