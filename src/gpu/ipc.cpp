#include "gpu/ipc.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "gpu/context.hpp"
#include "gpu/driver.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {

const Export& Exports::offer(const Memory& memory, int peer) {
  auto found = entries_.find(memory.id);
  if (found == entries_.end()) {
    const Current current(context_of(memory));
    CUipcMemHandle handle{};
    check(driver().cuIpcGetMemHandle(&handle, memory.start), "sharing GPU memory");
    const Export description{memory.id, memory.start, memory.bytes,
                             std::bit_cast<decltype(Export::handle)>(handle)};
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

Import::Import(const Export& remote, Context& context) : remote_start_(remote.start) {
  const Current current(context);
  CUdeviceptr start = 0;
  const CUresult result = driver().cuIpcOpenMemHandle(&start, std::bit_cast<CUipcMemHandle>(remote.handle),
                                                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  if (result == CUDA_ERROR_ALREADY_MAPPED) throw StillMapped{};
  check(result, "mapping a peer's GPU memory");
  memory_ = locate(start);
  // The driver may have handed out the mapping of a freed buffer that was nearly as long.
  if (memory_.start == start && memory_.bytes < remote.bytes) {
    driver().cuIpcCloseMemHandle(start);
    throw StillMapped{};
  }
  // The driver knows how much was mapped; the peer only claims to.
  memory_.bytes = std::min<std::size_t>(remote.bytes, memory_.start + memory_.bytes - start);
  memory_.start = start;
  memory_.exportable = false;
  memory_.context = &context;
}

Import::~Import() {
  if (!memory_.context->alive()) return;
  try {
    const Current current(*memory_.context);
    driver().cuIpcCloseMemHandle(memory_.start);
  } catch (const Error&) {
    // The context is going, and takes the mapping with it.
  }
}

Imports::Handle Imports::open(int peer, const Export& remote, Context& context) {
  const Key key{peer, remote.id, &context};
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    std::erase_if(entries_, [&](const auto& item) {
      const auto& [known, entry] = item;
      const bool freed = known.peer == peer && known.id != remote.id && entry.import->overlaps(remote);
      if (freed) forgotten_.push_back(entry.import);
      return freed;
    });
    if (forgotten_bytes() >= tuning::forgotten_bytes_to_close_at_once) forgotten_.clear();
    if (entries_.size() >= tuning::most_imports) {
      const auto oldest =
          std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second.last_use; });
      forgotten_.push_back(oldest->second.import);
      entries_.erase(oldest);
    }
    try {
      found = entries_.emplace(key, Entry{std::make_shared<Import>(remote, context), 0}).first;
    } catch (const StillMapped&) {
      ++refusals_;
      throw;
    }
  }
  found->second.last_use = ++uses_;
  return found->second.import;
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
  for (const Handle& import : forgotten_) held += std::max(import->memory().bytes, address_block_bytes);
  return held;
}

std::vector<Imports::Handle> Imports::take_forgotten(bool in_pause) {
  if (!in_pause && forgotten_bytes() < tuning::most_forgotten_bytes &&
      refusals_ < tuning::most_refused_imports)
    return {};
  refusals_ = 0;
  return std::exchange(forgotten_, {});
}

}  // namespace ferry::gpu
