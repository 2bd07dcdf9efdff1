#include "transport/stream/enqueuing.hpp"

#include <fmt/format.h>

#include "gpu/platform.hpp"
#include "gpu/side_stream.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::transport {
namespace {

NewSlot take_slot_for(const gpu::UserStream& stream, std::size_t bytes, std::span<const int> readers) {
  Outbox* const outbox = outbox_for(stream.context(), readers, stream.is_capturing());
  SlotRequest request{
      bytes, narrow<unsigned>(readers.size()), stream.is_capturing(), outbox,
      outbox != nullptr && settings().kernel_wait.count() > 0 && are_concurrent_with(*outbox, readers)};
  NewSlot slot = take_slot(stream.context(), request);
  if (slot.end || outbox == nullptr) return slot;
  request.outbox = nullptr;
  request.flags_on_gpu = false;
  return take_slot(stream.context(), request);
}

}  // namespace

void refuse_to_enqueue(const gpu::UserStream& stream, const char* why) {
  if (stream.is_capturing())
    throw Error(Fault::capture, fmt::format("the call cannot be captured in a graph: {}", why));
  if (settings().log_routes) say(fmt::format("an enqueued call waits for its stream: {}", why));
}

gpu::UserStream enqueued_stream_for(gpu::Context& buffers) {
  answer_outbox_offers();
  call_burst.begin();
  void* const stream = gpu::enqueued_stream();
  return {stream, gpu::context_of_stream(stream, buffers)};
}

const char* why_not_enqueue(const gpu::UserStream& stream) {
  if (engine().helper == nullptr) return "there is no helper thread";
  if (engine().job.solitary() || engine().outlived_world)
    return "that needs MPI_Init, and lasts until MPI_Finalize";
  if (stream.is_barred()) return "the default stream cannot be used while a blocking stream captures";
  if (gpu::polling_is_withheld()) return "on AMD GPUs that needs FERRY_KERNEL_WAIT";
  gpu::Context& context = stream.context();
  return context.kernels_reach_pinned_memory() && context.kernels().available()
             ? nullptr
             : "Ferry's kernels cannot run on this GPU";
}

const char* why_not_enqueue(const gpu::UserStream& stream, const layout::Buffer& buffer) {
  if (!buffer.all_on_gpu()) return "some of its data is in host memory";
  if (!std::ranges::all_of(buffer.runs(),
                           [&](const layout::Run& run) { return run.memory.context == &stream.context(); }))
    return "a buffer is not in the stream's context";
  return nullptr;
}

const char* why_not_reach(int rank) {
  const Job& job = engine().job;
  if (!job.exchanges_tickets_with(rank))
    return job.reaches_natively(rank) ? "the host MPI carries GPU memory to another node"
                                      : "a peer is in another job, or has no GPU driver or helper thread";
  return job.is_local(rank) || job.all_have(Threading::raised)
             ? nullptr
             : "between nodes that needs FERRY_ASYNC_PROGRESS=on";
}

void check_reach(const gpu::UserStream& stream) {
  if (!stream.is_in_reach())
    throw Error(Fault::resource, "a call on a per-thread default stream must be completed by its own thread");
}

Put::~Put() {
  if (!parties_) return;
  const PartyView writer(*parties_);
  if (writer.stopped() == Stop::no) writer.stop(Stop::withdrawn);
  cancel_queued_put(writer);
  for (std::size_t reader = 0; reader < readers_.size(); ++reader) {
    if (!proxies_.contains(reader)) PartyView(parties_.get()[1 + reader]).release();
  }
}

const char* Put::queue(const gpu::UserStream& stream, const layout::Buffer& user,
                       std::span<const int> readers, Topic communicator) {
  const std::size_t bytes = user.bytes();
  if (bytes > largest_slot()) return "it is longer than a quarter of FERRY_DEVICE_POOL";
  for (const int reader : readers) {
    if (const char* const why = why_not_reach(reader)) return why;
  }
  const bool is_proxied = !std::ranges::all_of(readers, [](int rank) { return engine().job.is_local(rank); });
  if (is_proxied && !stream.is_capturing() && bytes > tuning::largest_proxied_slot)
    return "between nodes the pipeline is quicker for so much data";
  if (!gpu::SideStream::can_be_had(stream)) return "the GPU has no room for a stream";
  const std::optional<gpu::SlotCopy> copy = slot_copy_for(user, stream.context());
  NewSlot slot = copy ? take_slot_for(stream, bytes, readers) : NewSlot();
  if (!slot.end) return "there is no room in FERRY_DEVICE_POOL or FERRY_PINNED_POOL";
  for (const int reader : readers) readers_.push_back(reader);
  parties_.reset(reinterpret_cast<gpu::Party*>(pointer_to(slot.end->own().address())));
  name_ = {slot.end->shape.token, bytes, slot.place, 0, static_cast<std::uint16_t>(stream.is_capturing()), 0};
  slot.end->peers = readers_;
  slot.end->communicator = communicator;
  for (std::size_t reader = 0; is_proxied && reader < readers.size(); ++reader) {
    if (!engine().job.is_local(readers[reader]))
      proxies_.try_emplace(reader, open_slot(engine().job.rank(), {}, name_for(reader), nullptr),
                           readers[reader]);
  }
  queue_copy(stream, *copy, user, std::move(slot.end), bytes);
  return nullptr;
}

SlotName Put::name_for(std::size_t reader) const {
  SlotName name = name_;
  name.reader = narrow<std::uint16_t>(reader);
  if (const auto proxy = proxies_.find(reader); proxy != proxies_.end()) name.tag = proxy->second.tag();
  return name;
}

void Put::hand_over() {
  parties_.reset();
  for (auto& [reader, proxy] : proxies_) proxy.start();
}

void finish_enqueued_work() {
  launch_queued_copies();
  const Lock lock;
  auto next_check = std::chrono::steady_clock::now() + tuning::orphaned_wait_patience;
  drive([&] {
    if (std::chrono::steady_clock::now() > next_check) {
      check_gpus_of_slots();
      next_check += tuning::orphaned_wait_patience;
    }
    return !release_ended_slots();
  });
}

}  // namespace ferry::transport
