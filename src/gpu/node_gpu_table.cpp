#include "gpu/node_gpu_table.hpp"

#include <algorithm>
#include <atomic>
#include <span>

#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

struct RankEntry {
  std::atomic<std::uint64_t> gpu;
  std::atomic<std::int64_t> backoff_until;  // on the steady clock, which a node's processes share
};
static_assert(sizeof(RankEntry) == gpu_table_bytes_per_rank);

std::span<RankEntry> rank_entries;
RankEntry* own_entry = nullptr;

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void join_gpu_table(Mapping table, std::size_t local_rank) {
  static const auto* const kept = new Mapping(std::move(table));
  rank_entries = {reinterpret_cast<RankEntry*>(pointer_to(kept->start())), kept->bytes() / sizeof(RankEntry)};
  if (local_rank < rank_entries.size()) own_entry = &rank_entries[local_rank];
}

void publish_gpu(std::uint64_t gpu) {
  if (own_entry != nullptr) own_entry->gpu = gpu;
}

bool shared_with_other_ranks(std::uint64_t gpu) {
  return std::ranges::any_of(rank_entries,
                             [&](const RankEntry& entry) { return &entry != own_entry && entry.gpu == gpu; });
}

// Several waits close together start a back-off, in which the ranks are taken to be time-sliced. After it,
// device copies are tried again. It doubles while the waits go on.
void report_wait_for_turn(std::chrono::nanoseconds wait) {
  static int waits = 0;
  static std::int64_t backoff = tuning::first_backoff;
  static std::int64_t last_wait = 0;
  const std::int64_t now = nanoseconds_now();
  if (own_entry == nullptr || now < own_entry->backoff_until) return;
  if (now - std::max<std::int64_t>(last_wait, own_entry->backoff_until) >
      tuning::most_gap_between_waits * wait.count()) {
    waits = 0;
    backoff = tuning::first_backoff;
  }
  last_wait = now;
  if (++waits < tuning::waits_to_back_off) return;
  own_entry->backoff_until = now + std::min(wait * backoff, tuning::longest_backoff).count();
  waits = 0;
  backoff = std::min(2 * backoff, tuning::last_backoff);
}

bool ranks_take_turns(std::uint64_t gpu) {
  const std::int64_t now = nanoseconds_now();
  return own_entry == nullptr || std::ranges::any_of(rank_entries, [&](const RankEntry& entry) {
           return entry.gpu == gpu && entry.backoff_until > now;
         });
}

}  // namespace ferry::gpu
