#include "rma/directory.hpp"

namespace ferry::rma {
namespace {

[[noreturn]] void reject_range() { throw Error(Fault::range, "the target lies outside the window"); }

Address start_of(const layout::Buffer& memory) { return memory.runs().front().base; }

template <class Visit>
void for_each_block(Address base, const layout::Layout& layout, const Visit& visit) {
  layout.walk(0, layout.bytes(), [&](const layout::Blocks& blocks) {
    for (std::size_t i = 0; i < blocks.count; ++i) {
      const Address first = displaced(base, blocks.offset + static_cast<std::int64_t>(i) * blocks.step);
      visit(first, first + blocks.width);
    }
  });
}

}  // namespace

MPI_Aint Directory::spare_displacement(int rank) const {
  const auto known = regions_.find(rank);
  return known == regions_.end() || known->second.empty() ? 0 : known->second.begin()->second.spare;
}

const Region* Directory::region_overlapping(int rank, Address low, Address high) const {
  const auto known = regions_.find(rank);
  if (known == regions_.end()) return nullptr;
  auto above = known->second.lower_bound(high);
  if (above == known->second.begin()) return nullptr;
  const Region& last = (--above)->second;
  return last.start + last.bytes > low ? &last : nullptr;
}

std::optional<Target> Directory::find(const Access& access) const {
  if (std::cmp_greater_equal(access.rank, ranks_.size()))
    throw Error(Fault::rank, "the window has no such rank");
  const RankInfo& info = info_of(access.rank);
  if (!kind_.serves_host_memory && (dynamic() ? !regions_.contains(access.rank) : info.served_bytes == 0))
    return std::nullopt;
  std::int64_t offset = 0;
  if (__builtin_mul_overflow(access.displacement, info.unit, &offset)) reject_range();
  Target target{
      displaced(info.base, offset), datatype::analysis_of(access.target.type).times(access.target.count), {}};
  const Address low = displaced(target.base, target.layout.low());
  const Address high = displaced(target.base, target.layout.high());
  if (!dynamic() && !Region{info.base, info.served_bytes}.covers(low, high)) reject_range();
  const Region* const region = region_overlapping(access.rank, low, high);
  const bool covered = region != nullptr && region->covers(low, high);
  if (covered) target.allocation = region->allocation;
  bool served = covered || !dynamic() || kind_.serves_host_memory;
  if (!served && region != nullptr) {
    for_each_block(target.base, target.layout, [&](Address first, Address end) {
      served = served || region_overlapping(access.rank, first, end) != nullptr;
    });
  }
  return served ? std::optional(target) : std::nullopt;
}

bool LocalRegions::overlap(const layout::Buffer& memory) const {
  const Address start = start_of(memory);
  const auto above = parts_.lower_bound(start);
  return part_at(start) != nullptr || (above != parts_.end() && above->first - start < memory.bytes());
}

void LocalRegions::add(const layout::Buffer& memory) {
  if (overlap(memory)) throw Error(Fault::range, "the memory overlaps some that is attached already");
  parts_.emplace(start_of(memory), memory);
  for (const layout::Run& run : memory.runs()) {
    if (run.memory.on_gpu()) ++contexts_[run.memory.context];
  }
}

layout::Buffer LocalRegions::remove(Address start) {
  auto node = parts_.extract(start);
  if (node.empty()) return {};
  for (const layout::Run& run : node.mapped().runs()) {
    if (run.memory.on_gpu() && --contexts_[run.memory.context] == 0) contexts_.erase(run.memory.context);
  }
  return std::move(node.mapped());
}

gpu::Context* LocalRegions::context() const { return contexts_.empty() ? nullptr : contexts_.begin()->first; }

void LocalRegions::add_to(gpu::StreamDependency& dependency) const {
  for (const auto& [context, runs] : contexts_) dependency.add(*context);
}

const layout::Buffer* LocalRegions::part_at(Address address) const {
  auto above = parts_.upper_bound(address);
  if (above == parts_.begin()) return nullptr;
  --above;
  return address - above->first < above->second.bytes() ? &above->second : nullptr;
}

bool LocalRegions::hold(Address low, Address high) const {
  if (low > high) return false;
  while (low < high) {
    const layout::Buffer* const part = part_at(low);
    if (part == nullptr) return false;
    low = start_of(*part) + part->bytes();
  }
  return true;
}

layout::Buffer LocalRegions::locate(Address base, const layout::Layout& layout) const {
  const Address low = displaced(base, layout.low());
  const Address high = displaced(base, layout.high());
  // The context that the user's thread bound the memory to is the one to work in.
  if (const layout::Buffer* const part = part_at(low);
      part != nullptr && part->runs().size() == 1 &&
      Region{start_of(*part), part->bytes()}.covers(low, high)) {
    layout::Run run = part->runs().front();
    if (run.memory.on_gpu() && gpu::locate(start_of(*part)).id != run.memory.id)
      throw Error(Fault::buffer, "the window's GPU memory has been freed");
    return layout::Buffer::in_one_run(base, layout, run.memory, run.cpu_only);
  }
  if (!hold(low, high)) {
    for_each_block(base, layout, [&](Address first, Address end) {
      if (!hold(first, end)) reject_range();
    });
  }
  layout::Buffer buffer = layout::Buffer::locate(base, layout);
  buffer.bind();
  return buffer;
}

}  // namespace ferry::rma
