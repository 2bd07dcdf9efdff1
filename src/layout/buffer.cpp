#include "layout/buffer.hpp"

#include <algorithm>

#include "gpu/context.hpp"

namespace ferry::layout {
namespace {

bool is_on_gpu(const Run& run) { return run.memory.on_gpu(); }

Run& add_run(SmallList<Run>& runs, Address base, std::size_t bytes, const gpu::Memory& memory) {
  Run& run = runs.emplace_back();
  run.bytes = bytes;
  run.base = base;
  run.memory = memory;
  return run;
}

}  // namespace

Buffer::Buffer(Address start, std::size_t bytes, const gpu::Memory& memory) : layout_(bytes) {
  add_run(runs_, start, bytes, memory);
}

Buffer Buffer::in_one_run(Address base, Layout layout, const gpu::Memory& memory, bool cpu_only) {
  Buffer buffer;
  add_run(buffer.runs_, base, layout.bytes(), memory).cpu_only = cpu_only;
  buffer.layout_ = std::move(layout);
  return buffer;
}

const Run& Buffer::run_at(std::size_t position) const {
  return *(std::ranges::upper_bound(runs_, position, {}, &Run::start) - 1);
}

Buffer Buffer::part(std::size_t start, Layout layout, std::int64_t shift) const {
  SmallList<Run> runs;
  for (const Run& run : runs_) {
    const std::size_t first = std::max(run.start, start);
    const std::size_t end = std::min(run.start + run.bytes, start + layout.bytes());
    if (first < end)
      runs.push_back({first - start, end - first, displaced(run.base, shift), run.memory, run.cpu_only});
  }
  return {std::move(layout), std::move(runs)};
}

bool Buffer::touches_gpu() const { return std::ranges::any_of(runs_, is_on_gpu); }

bool Buffer::all_on_gpu() const { return !runs_.empty() && std::ranges::all_of(runs_, is_on_gpu); }

Address Buffer::contiguous_start() const {
  return layout_.contiguous() && runs_.size() == 1 ? displaced(runs_.front().base, layout_.origin()) : 0;
}

Address Buffer::contiguous_on_host() const { return touches_gpu() ? 0 : contiguous_start(); }

void Buffer::bind() {
  for (Run& run : runs_) {
    if (run.memory.on_gpu()) run.memory.context = &gpu::context_of(run.memory);
  }
}

gpu::StreamDependency Buffer::dependency(bool blocking) {
  bind();
  gpu::StreamDependency result;
  add_to(result, blocking);
  return result;
}

void Buffer::add_to(gpu::StreamDependency& dependency, bool blocking) const {
  for (const Run& run : runs_) {
    if (run.memory.on_gpu()) dependency.add(*run.memory.context, blocking);
  }
}

gpu::Context* Buffer::context() const {
  if (const auto* run = std::ranges::find_if(runs_, is_on_gpu); run != runs_.end())
    return &gpu::context_of(run->memory);
  const Run* const last = runs_.empty() ? nullptr : runs_.end() - 1;
  return last != nullptr && last->memory.kind == gpu::Kind::pinned ? &gpu::context_of(last->memory) : nullptr;
}

}  // namespace ferry::layout
