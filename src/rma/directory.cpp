#include "rma/directory.hpp"

namespace ferry::rma {
namespace {

[[noreturn]] void reject_range() { throw Error(Fault::range, "the target lies outside the window"); }

Address start_of(const layout::Buffer& memory) { return memory.runs().front().base; }

}  // namespace

const Region* Directory::region_overlapping(int rank, Address low, Address high) const {
  const auto known = regions_.find(rank);
  if (known == regions_.end()) return nullptr;
  auto above = known->second.lower_bound(high);
  if (above == known->second.begin()) return nullptr;
  const Region& last = (--above)->second;
  return last.start + last.bytes > low ? &last : nullptr;
}

std::optional<Spot> Directory::find(const Access& access) const {
  if (std::cmp_greater_equal(access.rank, cards_.size()))
    throw Error(Fault::rank, "the window has no such rank");
  const Card& card = card_of(access.rank);
  if (dynamic_ ? !regions_.contains(access.rank) : card.gpu_bytes == 0) return std::nullopt;
  std::int64_t offset = 0;
  if (__builtin_mul_overflow(access.displacement, card.unit, &offset)) reject_range();
  Spot spot{
      displaced(card.base, offset), datatype::analysis_of(access.target.type).times(access.target.count), {}};
  const Address low = displaced(spot.base, spot.layout.low());
  const Address high = displaced(spot.base, spot.layout.high());
  if (!dynamic_ && !Region{card.base, card.gpu_bytes}.covers(low, high)) reject_range();
  const Region* const region = region_overlapping(access.rank, low, high);
  if (dynamic_ && region == nullptr) return std::nullopt;
  if (region != nullptr && region->covers(low, high)) spot.allocation = region->allocation;
  return spot;
}

bool Holdings::overlap(const layout::Buffer& memory) const {
  const Address start = start_of(memory);
  const auto above = parts_.lower_bound(start);
  return part_at(start) != nullptr || (above != parts_.end() && above->first - start < memory.bytes());
}

void Holdings::add(const layout::Buffer& memory) {
  if (overlap(memory)) throw Error(Fault::range, "the memory overlaps some that is attached already");
  parts_.emplace(start_of(memory), memory);
}

layout::Buffer Holdings::remove(Address start) {
  auto node = parts_.extract(start);
  return node.empty() ? layout::Buffer() : std::move(node.mapped());
}

gpu::Context* Holdings::context() const {
  for (const auto& [start, part] : parts_) {
    if (part.touches_gpu()) return part.context();
  }
  return nullptr;
}

gpu::Gate Holdings::gate() const {
  gpu::Gate gate;
  for (const auto& [start, part] : parts_) part.add_to(gate);
  return gate;
}

const layout::Buffer* Holdings::part_at(Address address) const {
  auto above = parts_.upper_bound(address);
  if (above == parts_.begin()) return nullptr;
  --above;
  return address - above->first < above->second.bytes() ? &above->second : nullptr;
}

bool Holdings::hold(Address low, Address high) const {
  if (low > high) return false;
  while (low < high) {
    const layout::Buffer* const part = part_at(low);
    if (part == nullptr) return false;
    low = start_of(*part) + part->bytes();
  }
  return true;
}

layout::Buffer Holdings::locate(Address base, const layout::Layout& layout) const {
  const Address low = displaced(base, layout.low());
  const Address high = displaced(base, layout.high());
  // The context that the user's thread bound the memory to is the one to work in.
  if (const layout::Buffer* const part = part_at(low);
      part != nullptr && part->runs().size() == 1 &&
      Region{start_of(*part), part->bytes()}.covers(low, high)) {
    layout::Run run = part->runs().front();
    if (run.memory.on_gpu() && gpu::locate(start_of(*part)).id != run.memory.id)
      throw Error(Fault::buffer, "the window's GPU memory has been freed");
    SmallList<layout::Run> runs;
    runs.push_back({0, layout.bytes(), base, run.memory, run.cpu_only});
    return {layout, std::move(runs)};
  }
  layout.walk(0, hold(low, high) ? 0 : layout.bytes(), [&](const layout::Blocks& blocks) {
    for (std::size_t i = 0; i < blocks.count; ++i) {
      const Address first = displaced(base, blocks.offset + static_cast<std::int64_t>(i) * blocks.step);
      if (!hold(first, first + blocks.width)) reject_range();
    }
  });
  layout::Buffer buffer = layout::Buffer::locate(base, layout);
  buffer.bind();
  return buffer;
}

}  // namespace ferry::rma
