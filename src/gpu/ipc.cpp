#include "gpu/ipc.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

Address Import::open(BlockingCalls& calls) {
  const auto fetch = [&](std::size_t offset) {
    return fetch_descriptor(remote_.server, remote_.token(), offset);
  };
  return remote_.kind == ExportKind::ipc ? calls.open_ipc(remote_.handle)
                                         : calls.open_parts(remote_.bytes, fetch);
}

bool Import::map() {
  const BlockingScope blocking(context_);
  const std::lock_guard guard(mapping_);
  if (mapped_) return true;
  const Address start = open(*blocking.operator->());
  if (start == 0) return false;
  memory_ = locate(start);
  // The driver may have handed out the mapping of a freed buffer that was nearly as long.
  if (remote_.kind == ExportKind::ipc && memory_.start == start && memory_.bytes < remote_.bytes) {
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
  if (!mapped_) return;
  if (remote_.kind == ExportKind::ipc) {
    release(context_, &BlockingCalls::close_ipc, memory_.start);
    return;
  }
  const Unlocked unlocked;
  const int capture_mode = device().relax_capture_mode();
  device().close_parts(memory_.start, remote_.bytes);
  device().restore_capture_mode(capture_mode);
}

// Another context on its GPU, which has one of the peer's IPC handles open.
Context* Imports::rival_of(const Context& context, int peer) const {
  for (const auto& [key, entry] : std::ranges::subrange(entries_.lower_bound({peer, 0, nullptr}),
                                                        entries_.lower_bound({peer + 1, 0, nullptr}))) {
    if (key.context != &context && key.context->gpu() == context.gpu() && entry.import->mapped_ &&
        entry.import->remote_.kind == ExportKind::ipc && key.context->alive())
      return key.context;
  }
  return nullptr;
}

Imports::Handle Imports::open(int peer, const Export& remote, Context& context) {
  const Key key{peer, remote.id, &context};
  const auto found = entries_.find(key);
  if (found != entries_.end() && found->second.import->mapped_) {
    found->second.last_use = ++uses_;
    return found->second.import;
  }
  Context* const rival = remote.kind == ExportKind::ipc ? rival_of(context, peer) : nullptr;
  if (rival != nullptr && found != entries_.end()) return open_in(peer, remote, *rival);
  try {
    return open_in(peer, remote, context);
  } catch (...) {
    if (rival == nullptr) throw;
    return open_in(peer, remote, *rival);
  }
}

// The entry is made first, so that other threads share it and `forget` finds it while the lock is given up.
// If mapping fails it stays, and the next call tries again.
Imports::Handle Imports::open_in(int peer, const Export& remote, Context& context) {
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
