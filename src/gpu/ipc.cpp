#include "gpu/ipc.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

const Export& Exports::offer(const Memory& memory, int peer) {
  auto found = entries_.find(memory.id);
  if (found == entries_.end()) {
    const Current current(context_of(memory));
    const Export description{memory.id, memory.start, memory.bytes, device().export_ipc(memory.start)};
    found = entries_.emplace(memory.id, Entry{description, {}}).first;
  }
  found->second.peers.insert(peer);
  return found->second.description;
}

std::vector<Exports::Freed> Exports::collect_freed() {
  std::vector<Freed> freed;
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [id, entry] = item;
    if (locate(entry.description.start).id == id) return false;
    for (const int peer : entry.peers) freed.push_back({peer, id});
    return true;
  });
  return freed;
}

bool Import::map() {
  const BlockingScope blocking(context_);
  const std::lock_guard guard(mapping_);
  if (mapped_) return true;
  const Address start = blocking->open_ipc(remote_.handle);
  if (start == 0) return false;
  memory_ = locate(start);
  // The driver may have handed out the mapping of a freed buffer that was nearly as long.
  if (memory_.start == start && memory_.bytes < remote_.bytes) {
    blocking->close_ipc(start);
    return false;
  }
  // The driver knows how much was mapped; the peer only claims to.
  memory_.bytes = std::min<std::size_t>(remote_.bytes, memory_.start + memory_.bytes - start);
  memory_.start = start;
  memory_.exportable = false;
  memory_.context = &context_;
  mapped_ = true;
  return true;
}

Import::~Import() {
  if (mapped_) release(context_, &BlockingCalls::close_ipc, memory_.start);
}

// The entry is made first, so that other threads share it and `forget` finds it while the lock is given up.
// If mapping fails it stays, and the next call tries again.
Imports::Handle Imports::open(int peer, const Export& remote, Context& context) {
  const Key key{peer, remote.id, &context};
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    make_room(peer, remote);
    found = entries_.emplace(key, Entry{std::make_shared<Import>(remote, context)}).first;
  }
  found->second.last_use = ++uses_;
  std::shared_ptr<Import> import = found->second.import;
  if (import->mapped_) return import;
  if (forgotten_bytes() >= tuning::forgotten_bytes_to_close_at_once) {
    std::vector<Handle> closing = take_unused();
    unlocked([&] { closing.clear(); });
  }
  if (import->map()) return import;
  ++refusals_;
  throw StillMapped{};
}

void Imports::make_room(int peer, const Export& remote) {
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [known, entry] = item;
    const bool freed = known.peer == peer && known.id != remote.id && entry.import->overlaps(remote);
    if (freed) forgotten_.push_back(entry.import);
    return freed;
  });
  if (entries_.size() < tuning::most_imports) return;
  const auto oldest =
      std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second.last_use; });
  forgotten_.push_back(oldest->second.import);
  entries_.erase(oldest);
}

void Imports::forget(int peer, std::uint64_t id) {
  auto entry = entries_.lower_bound({peer, id, nullptr});
  while (entry != entries_.end() && entry->first.peer == peer && entry->first.id == id) {
    forgotten_.push_back(entry->second.import);
    entry = entries_.erase(entry);
  }
}

std::size_t Imports::forgotten_bytes() const {
  std::size_t held = 0;
  for (const Handle& import : forgotten_) {
    // The driver maps whole blocks.
    if (import->mapped_) held += std::max(import->memory().bytes, address_block_bytes);
  }
  return held;
}

std::vector<Imports::Handle> Imports::take_forgotten(bool in_pause) {
  if (!in_pause && forgotten_bytes() < tuning::most_forgotten_bytes &&
      refusals_ < tuning::most_refused_imports)
    return {};
  refusals_ = 0;
  return take_unused();
}

std::vector<Imports::Handle> Imports::take_unused() {
  std::vector<Handle> unused;
  for (Handle& import : forgotten_) {
    if (import.use_count() == 1) unused.push_back(std::move(import));
  }
  std::erase(forgotten_, nullptr);
  return unused;
}

}  // namespace ferry::gpu
