#include "rma/host_mirror.hpp"

namespace ferry::rma {

HostMirror::HostMirror(layout::Buffer memory, std::byte* exposed)
    : memory_(std::move(memory)),
      agreed_(memory_.bytes()),
      own_(exposed == nullptr ? memory_.bytes() : 0),
      exposed_(exposed == nullptr ? own_.data() : exposed) {
  say_once("mirror",
           "a window's GPU memory is mirrored on the host, in MPI's separate memory model, which is slow. "
           "Give all of its ranks a GPU driver and the helper thread, in one job");
  // Peers may be writing the host MPI's memory already.
  if (own_.empty()) std::copy_n(exposed_, agreed_.size(), agreed_.begin());
  const layout::Buffer copy(address_of(agreed_.data()), agreed_.size());
  OperationContext op;
  op.follow(memory_, true);
  drive_task(op.copy({own_.empty() ? copy : memory_}, {own_.empty() ? memory_ : copy}, copy.bytes()));
  op.throw_if_failed();
  if (!own_.empty()) std::ranges::copy(agreed_, own_.begin());
}

void HostMirror::divert(datatype::Data& result) {
  if (result.bytes() == 0) return;
  const layout::Layout layout = datatype::analysis_of(result.type).times(result.count);
  const Address offset = address_of(result.pointer) - memory_.runs().front().base;
  const Address first = displaced(offset, layout.low());
  const Address end = displaced(offset, layout.high());
  if (first >= end || end > agreed_.size()) return;
  reconcile(first, end);
  result.pointer = pointer_to(address_of(exposed_) + offset);
  takes_results_ = true;
}

Task<> HostMirror::reconcile_chunk(OperationContext& op, std::size_t first, staging::Chunk& chunk) {
  staging::Block block = co_await chunk.take(op, chunk.size, staging::gpu_context_of(memory_));
  const layout::Buffer staged = block.view(chunk.size);
  const layout::Place private_copy{memory_, first + chunk.position};
  const layout::Place own{staged};
  co_await op.copy(private_copy, own, chunk.size);
  bool stale = false;
  for (std::size_t i = 0, at = private_copy.at; !op.failed() && i < chunk.size; ++i, ++at) {
    std::byte& on_gpu = pointer_to(block.start())[i];
    if (on_gpu != agreed_[at]) exposed_[at] = on_gpu;
    agreed_[at] = exposed_[at];
    stale = stale || on_gpu != agreed_[at];
    on_gpu = agreed_[at];
  }
  if (stale) co_await op.copy(own, private_copy, chunk.size);
}

void HostMirror::reconcile(std::size_t first, std::size_t end) {
  OperationContext op;
  op.follow(memory_, true);
  drive([&] { return op.streams_passed(); });
  drive_task(staging::pipeline({end - first, staging::slab_bytes() / 2},
                               [&](staging::Chunk& chunk) { return reconcile_chunk(op, first, chunk); }));
  op.throw_if_failed();
}

}  // namespace ferry::rma
