#include "layout/copy.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/pinned_pool.hpp"
#include "gpu/platform.hpp"
#include "layout/cursor.hpp"
#include "layout/host_copy.hpp"

namespace ferry::layout {
namespace {

// One end of a copy that stays within one run.
struct Side {
  const Layout& layout;
  const Run& run;
  std::size_t at;

  bool on_gpu() const { return run.memory.on_gpu(); }
  // Valid for a contiguous layout.
  Address first() const { return displaced(run.base, layout.origin()) + at; }
  Side after(std::size_t bytes) const { return {layout, run, at + bytes}; }
  bool is_dense() const { return layout.contiguous() && !run.cpu_only; }
  bool reachable_from(gpu::Context& context) const {
    if (on_gpu()) return &gpu::context_of(run.memory) == &context;
    return run.memory.kind == gpu::Kind::pinned && context.kernels_reach_pinned_memory();
  }
};

void copy_on_host(const Side& from, const Side& to, std::size_t bytes) {
  if (to.layout.contiguous())
    return pack_on_host(from.run.base, from.layout, from.at, bytes, pointer_to(to.first()));
  if (from.layout.contiguous())
    return unpack_on_host(to.run.base, to.layout, to.at, bytes, pointer_to(from.first()));
  std::array<std::byte, tuning::host_bounce_bytes> bounce;
  for (std::size_t done = 0; done < bytes; done += bounce.size()) {
    const std::size_t now = std::min(bounce.size(), bytes - done);
    pack_on_host(from.run.base, from.layout, from.at + done, now, bounce.data());
    unpack_on_host(to.run.base, to.layout, to.at + done, now, bounce.data());
  }
}

// A copy with at least one end on a GPU.
class GpuCopy {
 public:
  GpuCopy(const Side& from, const Side& to, std::size_t bytes, gpu::Completion& completion,
          bool ordered = false)
      : from_(from),
        to_(to),
        bytes_(bytes),
        completion_(completion),
        context_(gpu::context_of((to.on_gpu() ? to : from).run.memory)),
        stream_(context_.stream(ordered ? gpu::Traffic::ordered : traffic())) {}

  // Returns false if the copy needs a bounce buffer. One that already has an end there may not bounce.
  bool start(bool may_bounce = true) {
    if (from_.is_dense() && to_.is_dense()) {
      add({{from_.first(), 0, from_.run.memory.id}, {to_.first(), 0, to_.run.memory.id}, bytes_, 1, peer()});
      return true;
    }
    if (peer() != nullptr) return false;
    const Side& dense = from_.is_dense() ? from_ : to_;
    const Side& spread = from_.is_dense() ? to_ : from_;
    const bool rows_possible =
        dense.is_dense() && (spread.on_gpu() || spread.run.memory.kind == gpu::Kind::pinned);
    const bool rows_win = rows_possible && rows_beat_kernel(spread);
    if (!rows_win && start_kernel()) return true;
    // A bounce buffer helps only if a kernel or the CPU can then do the packing.
    const bool bounce_helps = dense.run.memory.kind != gpu::Kind::pinned || !spread.on_gpu();
    if (!rows_possible || (!rows_win && bounce_helps && may_bounce)) return false;
    start_rows(dense, spread);
    return true;
  }

 private:
  gpu::Traffic traffic() const {
    if (from_.on_gpu() == to_.on_gpu()) return gpu::Traffic::on_device;
    return from_.on_gpu() ? gpu::Traffic::download : gpu::Traffic::upload;
  }

  // The driver finds its own way between two GPUs only for memory that a context owns.
  gpu::ContextHandle* peer() const {
    if (traffic() != gpu::Traffic::on_device ||
        (from_.run.memory.owner != nullptr && to_.run.memory.owner != nullptr))
      return nullptr;
    const gpu::Context& source = gpu::context_of(from_.run.memory);
    return source.gpu() != context_.gpu() ? source.handle() : nullptr;
  }

  bool rows_beat_kernel(const Side& spread) const {
    if (traffic() == gpu::Traffic::on_device) return false;
    return copy_engine_microseconds(spread.layout) <=
           (gpu::sharing_of(context_.gpu()) == gpu::Sharing::time_sliced ? tuning::shared_kernel_microseconds
                                                                         : tuning::kernel_microseconds);
  }

  bool start_kernel() {
    if (!from_.reachable_from(context_) || !to_.reachable_from(context_) || !context_.kernels().available())
      return false;
    const auto from = cursor_for(from_.run.base, from_.layout, from_.at, context_);
    const auto to = cursor_for(to_.run.base, to_.layout, to_.at, context_);
    if (!from || !to) return false;
    std::uint64_t bits =
        bytes_ | from->origin | from->start | to->origin | to->start | sizeof(std::uint64_t) * 2;
    for (const Side* side : {&from_, &to_})
      bits |= side->layout.contiguous() ? 0 : side->layout.alignment_bits();
    const auto width = static_cast<std::uint32_t>(bits & -bits);
    const unsigned per_thread =
        bytes_ / width <= tuning::threads_to_fill_a_gpu ? 1 : gpu::most_units_per_thread;
    completion_.add(stream_, stream_.add(gpu::CopyJob{*from, *to, bytes_, width, per_thread}));
    count_crossing(bytes_);
    return true;
  }

  void start_rows(const Side& dense, const Side& spread) {
    Address packed = dense.first();
    spread.layout.walk(spread.at, bytes_, [&](const Blocks& blocks) {
      const bool is_pitch = std::cmp_greater_equal(blocks.step, blocks.width) &&
                            std::cmp_less_equal(blocks.step, gpu::max_pitch);
      const std::size_t together = is_pitch ? blocks.count : 1;
      for (std::size_t row = 0; row < blocks.count; row += together) {
        const Address at =
            displaced(spread.run.base, blocks.offset + static_cast<std::int64_t>(row) * blocks.step);
        const gpu::Rows::End there{at, static_cast<std::size_t>(blocks.step), spread.run.memory.id};
        const gpu::Rows::End here{packed, blocks.width, dense.run.memory.id};
        add(&dense == &from_ ? gpu::Rows{here, there, blocks.width, together}
                             : gpu::Rows{there, here, blocks.width, together});
        packed += blocks.width * together;
      }
    });
  }

  void add(const gpu::Rows& rows) {
    completion_.add(stream_, stream_.add(rows, !from_.on_gpu()));
    count_crossing(rows.width * rows.count);
  }

  void count_crossing(std::size_t bytes) const {
    if (from_.on_gpu() != to_.on_gpu()) HostMeter::count(bytes);
  }

  const Side& from_;
  const Side& to_;
  std::size_t bytes_;
  gpu::Completion& completion_;
  gpu::Context& context_;
  gpu::BatchedStream& stream_;
};

void copy_and_wait(const Side& from, const Side& to, std::size_t bytes) {
  if (!from.on_gpu() && !to.on_gpu()) return copy_on_host(from, to, bytes);
  gpu::Completion completion;
  GpuCopy(from, to, bytes, completion).start(false);
  completion.wait();
}

void copy_through_host(const Side& from, const Side& to, std::size_t bytes) {
  const Layout layout(std::min(bytes, tuning::bounce_bytes));
  gpu::Context& context = gpu::context_of((to.on_gpu() ? to : from).run.memory);
  gpu::PinnedPool& pool = gpu::PinnedPool::instance();
  const Lease lease = pool.take(layout.bytes(), gpu::PinnedPool::Use::waiting);
  const auto heap = lease ? nullptr : std::make_unique_for_overwrite<std::byte[]>(layout.bytes());
  const Run run{0, layout.bytes(), lease ? lease.start() : address_of(heap.get()),
                lease ? pool.arena().memory_at(lease.start(), &context) : gpu::Memory{}};
  const Side bounce{layout, run, 0};
  for (std::size_t done = 0; done < bytes; done += layout.bytes()) {
    const std::size_t now = std::min(layout.bytes(), bytes - done);
    copy_and_wait(from.after(done), bounce, now);
    copy_and_wait(bounce, to.after(done), now);
  }
}

}  // namespace

void copy(Place from, Place to, std::size_t bytes, gpu::Completion& completion) {
  while (bytes > 0) {
    const Side source{from.buffer.layout(), from.buffer.run_at(from.at), from.at};
    const Side target{to.buffer.layout(), to.buffer.run_at(to.at), to.at};
    const std::size_t now = std::min(
        {bytes, source.run.start + source.run.bytes - from.at, target.run.start + target.run.bytes - to.at});
    if (!source.on_gpu() && !target.on_gpu()) {
      copy_on_host(source, target, now);
    } else if (!GpuCopy(source, target, now, completion).start()) {
      copy_through_host(source, target, now);
    }
    from.at += now;
    to.at += now;
    bytes -= now;
  }
}

bool copy_behind_default_stream(Place from, Place to, std::size_t bytes,
                                const gpu::StreamDependency& dependency, gpu::Completion& completion) {
  if (bytes == 0 || from.buffer.runs().size() != 1 || to.buffer.runs().size() != 1) return false;
  const Side source{from.buffer.layout(), from.buffer.runs().front(), from.at};
  const Side target{to.buffer.layout(), to.buffer.runs().front(), to.at};
  if (!source.on_gpu() && !target.on_gpu()) return false;
  gpu::Context& context = gpu::context_of((target.on_gpu() ? target : source).run.memory);
  // Without a flag, its end would show only once the default stream is idle, which may be never.
  return !gpu::polling_is_withheld() && dependency.can_queue_on(context) && source.reachable_from(context) &&
         target.reachable_from(context) && GpuCopy(source, target, bytes, completion, true).start();
}

double copy_engine_microseconds(const Layout& layout) {
  // Rows that run backwards or overlap are a copy each.
  const bool pitched = layout.table() || layout.strides().empty() ||
                       std::cmp_greater_equal(layout.strides().back().step, layout.leaf_bytes());
  const std::size_t copies = pitched ? layout.group_count() : layout.block_count();
  return tuning::microseconds_per_copy * static_cast<double>(copies) +
         tuning::microseconds_per_row * static_cast<double>(layout.block_count());
}

}  // namespace ferry::layout
