#include "gpu/slot_launch.hpp"

#include <algorithm>

#include "gpu/node_gpu_table.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

using Copies = std::span<const SlotCopy>;

bool has_layout(const SlotCopy& copy) { return copy.cursor.has_value(); }

bool holds_stream(const SlotCopy& copy) {
  return copy.stream_waits && (copy.job.verb != SlotVerb::put || copy.job.repeats);
}

void queue_waits(Copies copies, StreamHandle* stream) {
  std::vector<WordOperation> operations;
  for (const SlotCopy& copy : copies) {
    if (!holds_stream(copy)) continue;
    const SlotJob& job = copy.job;
    const Address waiting = job.party + offsetof(Party, waiting);
    const auto awaited = static_cast<std::uint32_t>(job.verb == SlotVerb::put ? 0 : job.token);
    if (job.repeats) operations.push_back({waiting, static_cast<std::uint32_t>(Waiting::begun), false});
    for (unsigned flag = 0; flag < job.readers * segments_of(job.bytes); ++flag)
      operations.push_back({job.flags + flag * sizeof(std::uint64_t), awaited, true});
    if (job.repeats) operations.push_back({waiting, static_cast<std::uint32_t>(Waiting::no), false});
  }
  if (!device().queue(operations, stream))
    say_once("stream waits",
             "the driver refuses to let a stream wait for memory, so kernels will wait for enqueued data. "
             "That is slow if ranks take turns on a GPU; use MPS");
}

// The hosts end a wait at the limit. The kernel's own is for when they cannot.
std::uint64_t slot_patience() {
  const std::chrono::nanoseconds limit = settings().wait_limit;
  return limit.count() == 0 ? INT64_MAX
                            : static_cast<std::uint64_t>((limit + tuning::slot_wait_slack).count());
}

class SlotLauncher {
 public:
  explicit SlotLauncher(const UserStream& stream) : stream_(stream) {}

  void launch_all(Copies copies) {
    while (!copies.empty()) {
      if (std::ranges::any_of(copies, has_layout)) {
        launch_some<TypedSlotJobs>(copies);
      } else {
        copies.size() <= FewSlotJobs::most_jobs ? launch_some<FewSlotJobs>(copies)
                                                : launch_some<ManySlotJobs>(copies);
      }
    }
  }

  template <class Jobs>
  void launch_some(Copies& copies, const ReduceJob* reduction = nullptr) {
    Jobs all;
    if constexpr (std::is_same_v<Jobs, SlotReduction>) all.reduction = *reduction;
    const std::size_t count = fill(all, copies);
    queue_waits(copies.first(count), stream_.handle());
    stream_.context().kernels().slots(all, stream_.handle());
    copies = copies.subspan(count);
    ++launches;
  }

  unsigned launches = 0;

 private:
  template <class Jobs>
  std::size_t fill(Jobs& all, Copies copies) const {
    std::ranges::fill(all.end_segment, UINT16_MAX);
    std::size_t count = 0;
    std::uint8_t cursors = 0;
    std::uint32_t segments = 0, longest = 0;
    for (const SlotCopy& copy : copies) {
      if (count == Jobs::most_jobs || (copy.cursor && cursors == Jobs::most_cursors)) break;
      all.jobs[count] = copy.job;
      if (copy.cursor) all.cursors[cursors] = *copy.cursor;
      all.jobs[count].cursor = copy.cursor ? ++cursors : 0;
      if (count == 0 || all.jobs[count - 1].verb != SlotVerb::operand)
        segments += segments_of(copy.job.bytes);
      all.end_segment[count++] = static_cast<std::uint16_t>(segments);
      longest = std::max(longest, copy.job.wanted);
    }
    all.header = {slot_patience(), segments, std::min(segments, most_blocks()),
                  longest <= tuning::bytes_for_small_slot_block ? block_threads : most_slot_threads};
    return count;
  }

  // Blocks that wait must leave whole processors to the kernels that they wait for, which may be those of
  // another stream, or under MPS of another rank.
  unsigned most_blocks() const {
    const Context& context = stream_.context();
    return std::max(
        1U, context.multiprocessors() / std::max(2U, context.under_mps() ? most_users_of(context.gpu()) : 1));
  }

  const UserStream& stream_;
};

}  // namespace

// A peer may be waiting for the puts, so the stream waits for no get's flags before them.
unsigned launch_slot_copies(const UserStream& stream, Copies copies, const ReduceJob* reduction) {
  const Current current(stream.context().checked());
  SlotLauncher launcher(stream);
  const Copies reads(
      std::ranges::find_if(copies, [](const SlotCopy& copy) { return copy.job.verb != SlotVerb::put; }),
      copies.end());
  const bool fit = reduction == nullptr ||
                   (copies.size() <= SlotReduction::most_jobs && std::ranges::none_of(copies, has_layout));
  if (!fit || std::ranges::any_of(reads, holds_stream)) {
    launcher.launch_all(copies.first(copies.size() - reads.size()));
    copies = reads;
  }
  reduction != nullptr ? launcher.launch_some<SlotReduction>(copies, reduction) : launcher.launch_all(copies);
  return launcher.launches;
}

}  // namespace ferry::gpu
