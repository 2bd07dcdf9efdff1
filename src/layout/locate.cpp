// Finds the memory that a layout touches.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "gpu/platform.hpp"
#include "layout/buffer.hpp"
#include "layout/table.hpp"
#include "support/tuning.hpp"

namespace ferry::layout {
namespace {

bool on_host(Address address) { return gpu::kind_of(address) != gpu::Kind::device; }

bool only_host(Address base, const Layout& layout);

bool table_only_host(Address base, const Table& table) {
  const auto wide = [](const Layout& child) { return child.span() >= gpu::address_block_bytes; };
  if (!std::ranges::all_of(table.probes(),
                           [&](std::int64_t offset) { return on_host(displaced(base, offset)); }))
    return false;
  if (std::ranges::none_of(table.children(), wide)) return true;
  return std::ranges::all_of(table.entries(), [&](const Table::Entry& entry) {
    const Layout* child = table.child_of(entry);
    return child == nullptr || !wide(*child) || only_host(displaced(base, entry.offset), *child);
  });
}

// A long or short-stepped stride is an array, for which its first step speaks. A few long steps
// may be the distance between separate allocations.
bool strides_only_host(Address first, const Layout& layout, std::span<const Stride> strides) {
  if (strides.empty()) return layout.table() ? table_only_host(first, *layout.table()) : on_host(first);
  const Stride& outer = strides[0];
  const bool may_change_allocation =
      outer.count <= tuning::most_steps_to_locate &&
      std::cmp_greater_equal(std::abs(outer.step), gpu::address_block_bytes / 2);
  for (std::int64_t i = 0; std::cmp_less(i, may_change_allocation ? outer.count : 1); ++i) {
    if (!strides_only_host(displaced(first, i * outer.step), layout, strides.subspan(1))) return false;
  }
  return true;
}

bool only_host(Address base, const Layout& layout) {
  if (!on_host(displaced(base, layout.low())) || !on_host(displaced(base, layout.high() - 1))) return false;
  return layout.span() < gpu::address_block_bytes ||
         strides_only_host(displaced(base, layout.origin()), layout, layout.strides());
}

// Cuts a message, visited in packed order, wherever it moves to another allocation.
class Splitter {
 public:
  explicit Splitter(Address base) : base_(base) {}

  void add(const Blocks& blocks) {
    const Address first = displaced(base_, blocks.offset);
    const Address last = displaced(first, static_cast<std::int64_t>(blocks.count - 1) * blocks.step);
    const gpu::Memory memory = find(first);
    const Address low = std::min(first, last);
    const Address high = std::max(first, last) + blocks.width;
    if (memory.on_gpu() ? memory.covers(low, high)
                        : high - low < gpu::address_block_bytes && on_host(low) && on_host(high - 1)) {
      extend(memory, blocks.width * blocks.count);
    } else if (blocks.count > 1) {
      const std::size_t half = blocks.count / 2;
      add({blocks.offset, blocks.width, half, blocks.step});
      add({blocks.offset + static_cast<std::int64_t>(half) * blocks.step, blocks.width, blocks.count - half,
           blocks.step});
    } else {
      add_block(first, high);
    }
  }

  SmallList<Run> runs() && { return std::move(runs_); }

 private:
  // Blocks that lie side by side in neighbouring allocations have been merged into one.
  void add_block(Address at, Address end) {
    for (bool after_gpu = false; at < end; after_gpu = true) {
      const gpu::Memory memory = find(at);
      if (!memory.on_gpu() && (after_gpu || !on_host(end - 1))) {
        throw Error(Fault::buffer,
                    fmt::format("the buffer reaches outside its GPU allocation, at {:#x}", at));
      }
      const std::size_t bytes = (memory.on_gpu() ? std::min(end, memory.start + memory.bytes) : end) - at;
      extend(memory, bytes);
      at += bytes;
    }
  }

  gpu::Memory find(Address address) {
    if (last_on_gpu_.covers(address, address + 1)) return last_on_gpu_;
    const gpu::Memory memory = gpu::locate(address);
    if (!memory.on_gpu()) return {};
    return last_on_gpu_ = memory;
  }

  void extend(const gpu::Memory& memory, std::size_t bytes) {
    if (runs_.empty() || runs_.back().memory.start != memory.start)
      runs_.push_back({position_, 0, base_, memory, !memory.on_gpu()});
    runs_.back().bytes += bytes;
    position_ += bytes;
  }

  Address base_;
  gpu::Memory last_on_gpu_;
  std::size_t position_ = 0;
  SmallList<Run> runs_;
};

}  // namespace

Buffer Buffer::locate(Address base, Layout layout) {
  if (layout.bytes() == 0) return {};
  const Address low = displaced(base, layout.low());
  const gpu::Memory memory = gpu::driver_in_use() ? gpu::locate(low) : gpu::Memory{};
  const bool pageable = memory.kind == gpu::Kind::pageable;
  SmallList<Run> runs;
  if (pageable ? layout.contiguous() || !gpu::driver_in_use()
               : memory.covers(low, displaced(base, layout.high()))) {
    runs.push_back({0, layout.bytes(), base, memory});
  } else if (only_host(base, layout)) {
    runs.push_back({0, layout.bytes(), base, {}, !pageable});
  } else {
    Splitter splitter(base);
    layout.walk(0, layout.bytes(), [&](const Blocks& blocks) { splitter.add(blocks); });
    runs = std::move(splitter).runs();
  }
  return {std::move(layout), std::move(runs)};
}

}  // namespace ferry::layout
