#include "gpu/exports.hpp"

#include <algorithm>
#include <string_view>

#include "gpu/context.hpp"

namespace ferry::gpu {
namespace {

// A descriptor would keep freed memory taken, and a process may have few. So each is made as it is asked for.
SizedDescriptor descriptor_for(std::span<const MappedPart> parts, const Context& context,
                               std::uint64_t offset) {
  const auto part = std::ranges::find(parts, parts.front().start + offset, &MappedPart::start);
  if (part == parts.end() || locate(part->start).id != part->id)
    throw Error(Fault::peer, "the memory is gone");
  const Current current(context.checked());
  return {std::make_shared<Descriptor>(device().export_part(part->start)), part->bytes};
}

}  // namespace

ExportKind Exports::kind_of(const Memory& memory, Address used) {
  if (memory.exportable) return ExportKind::ipc;
  if (!memory.on_gpu() || memory.owner != nullptr || refusal_.lasts()) return ExportKind::none;
  const ExportKind kind = device().export_kind_of(used);
  return kind != ExportKind::none && descriptor_server() != 0 ? kind : ExportKind::none;
}

Exports::Entry& Exports::allocation_entry(const Memory& memory) {
  if (const auto found = entries_.find(memory.id); found != entries_.end()) return found->second;
  const Current current(context_of(memory));
  const IpcHandle handle = device().export_ipc(memory.start);
  Entry& entry = entries_[memory.id];
  entry.description = {memory.id, memory.start, memory.bytes, ExportKind::ipc, 0, handle};
  entry.parts = {{memory.start, memory.bytes, memory.id}};
  return entry;
}

// Any part may have been replaced since the last message, so their ids together name them. The memory
// outlasts a context.
Exports::Entry& Exports::parts_entry(const Memory& memory, Address from, Address to) {
  Context& context = context_of(memory);
  const Current current(context);
  std::vector<MappedPart> parts;
  for (; from < to; from = parts.back().start + parts.back().bytes) parts.push_back(device().part_at(from));
  const std::uint64_t id = std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(parts.data()), std::span(parts).size_bytes()});
  Entry& entry = entries_[id];
  if (entry.context != nullptr && entry.context->alive()) return entry;
  entry.description = {id, parts.front().start, from - parts.front().start, ExportKind::virtual_memory,
                       descriptor_server()};
  entry.parts = parts;
  entry.descriptors.emplace(entry.description.token(),
                            [parts = std::move(parts), &context](std::uint64_t offset) {
                              return descriptor_for(parts, context, offset);
                            });
  entry.context = &context;
  return entry;
}

const Export& Exports::offer(const Memory& memory, Address from, Address to, int peer) {
  Entry& entry = memory.exportable ? allocation_entry(memory) : parts_entry(memory, from, to);
  entry.peers.insert(peer);
  entry.last_offer = ++offers_;
  return entry.description;
}

std::vector<Exports::Freed> Exports::collect_freed() {
  std::map<Address, std::uint64_t> ids;  // ranges share parts
  const auto is_still_there = [&](const MappedPart& part) {
    const auto [known, is_new] = ids.try_emplace(part.start);
    if (is_new) known->second = locate(part.start).id;
    return known->second == part.id;
  };
  std::vector<Freed> freed;
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [id, entry] = item;
    const bool is_surplus = entry.descriptors && entries_.size() > tuning::most_imports &&
                            offers_ - entry.last_offer > tuning::most_imports;
    if (!is_surplus && std::ranges::all_of(entry.parts, is_still_there)) return false;
    for (const int peer : entry.peers) freed.push_back({peer, id});
    return true;
  });
  return freed;
}

}  // namespace ferry::gpu
