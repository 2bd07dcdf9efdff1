#include "gpu/exports.hpp"

#include <algorithm>
#include <string_view>

#include "gpu/context.hpp"

namespace ferry::gpu {
namespace {

bool is_still_there(const MappedPart& part) { return locate(part.start).id == part.id; }

// A descriptor would keep freed memory taken, and a process may have few. So each is made as it is asked for.
SizedDescriptor descriptor_for(const Export& whole, std::span<const MappedPart> parts, const Context& context,
                               std::uint64_t offset) {
  const auto part = std::ranges::find(parts, whole.start + offset, &MappedPart::start);
  if (part == parts.end() || !is_still_there(*part)) throw Error(Fault::peer, "the memory is gone");
  const Current current(context.checked());
  return {std::make_shared<Descriptor>(whole.kind == ExportKind::pool ? device().export_pool_of(part->start)
                                                                      : device().export_part(part->start)),
          part->bytes};
}

}  // namespace

ExportKind Exports::kind_of(const Memory& memory, Address used) {
  if (memory.exportable) return ExportKind::ipc;
  if (!memory.on_gpu() || memory.owner != nullptr || refusal_.lasts()) return ExportKind::none;
  const ExportKind kind = device().export_kind_of(used);
  return kind != ExportKind::none && descriptor_server() != 0 ? kind : ExportKind::none;
}

ExportKind Exports::kind_worth_mapping(const Memory& memory, Address used) {
  const ExportKind kind = kind_of(memory, used);
  if (kind != ExportKind::pool || entries_.contains(memory.id)) return kind;
  return std::exchange(recent_in_pools_.at(memory.id % recent_in_pools_.size()), memory.id) == memory.id
             ? kind
             : ExportKind::none;
}

Exports::Entry& Exports::add(const Export& description, std::vector<MappedPart> parts, Context& context) {
  Entry& entry = entries_[description.id];
  entry.description = description;
  entry.parts = std::move(parts);
  if (description.kind == ExportKind::ipc) return entry;
  entry.description.server = descriptor_server();
  entry.descriptors.emplace(description.token(),
                            [description, parts = entry.parts, &context](std::uint64_t offset) {
                              return descriptor_for(description, parts, context, offset);
                            });
  return entry;
}

Exports::Entry& Exports::allocation_entry(const Memory& memory) {
  Context& context = context_of(memory);
  const Current current(context);
  const ExportKind kind = memory.exportable ? ExportKind::ipc : ExportKind::pool;
  return add({memory.id, memory.start, memory.bytes, kind, 0,
              memory.exportable ? device().export_ipc(memory.start) : device().export_in_pool(memory.start)},
             {{memory.start, memory.bytes, memory.id}}, context);
}

// Any part may have been replaced since the last message, so their ids together name them.
Exports::Entry& Exports::parts_entry(const Memory& memory, Address from, Address to) {
  Context& context = context_of(memory);
  const Current current(context);
  std::vector<MappedPart> parts;
  for (; from < to; from = parts.back().start + parts.back().bytes) parts.push_back(device().part_at(from));
  const std::uint64_t id = std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(parts.data()), std::span(parts).size_bytes()});
  if (const auto found = entries_.find(id); found != entries_.end()) return found->second;
  const Export description{id, parts.front().start, from - parts.front().start, ExportKind::virtual_memory};
  return add(description, std::move(parts), context);
}

const Export& Exports::offer(const Memory& memory, Address from, Address to, int peer) {
  const auto found = entries_.find(memory.id);
  Entry& entry = found != entries_.end() ? found->second
                 : !memory.exportable && device().export_kind_of(from) == ExportKind::virtual_memory
                     ? parts_entry(memory, from, to)
                     : allocation_entry(memory);
  entry.peers.insert(peer);
  return entry.description;
}

std::vector<Exports::Freed> Exports::collect_freed() {
  std::vector<Freed> freed;
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [id, entry] = item;
    if (std::ranges::all_of(entry.parts, is_still_there)) return false;
    for (const int peer : entry.peers) freed.push_back({peer, id});
    return true;
  });
  return freed;
}

}  // namespace ferry::gpu
