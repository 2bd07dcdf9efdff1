#include "gpu/node_gpu_table.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

struct RankEntry {
  std::array<std::atomic<std::uint64_t>, 13> gpus;  // 0 for none
  std::atomic<std::uint32_t> under_mps, no_room;
  std::atomic<std::uint64_t> changes;       // of any entry's GPUs; the first entry counts them for all
  std::atomic<std::int64_t> backoff_until;  // on the steady clock, which a node's processes share

  bool uses(std::uint64_t gpu) const {
    const auto* const found =
        std::ranges::find_if(gpus, [&](const auto& own) { return own == gpu || own == 0; });
    return found != gpus.end() && *found != 0;
  }
};
static_assert(sizeof(RankEntry) == gpu_table_bytes_per_rank);

std::span<RankEntry> rank_entries;
RankEntry* own_entry = nullptr;

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<std::uint64_t> gpus_in(std::span<const RankEntry> entries) {
  std::vector<std::uint64_t> gpus;
  for (const RankEntry& entry : entries) {
    for (const std::uint64_t gpu : entry.gpus) {
      if (gpu != 0 && std::ranges::count(gpus, gpu) == 0) gpus.push_back(gpu);
    }
  }
  return gpus;
}

Sharing look_up_sharing(std::uint64_t gpu) {
  std::size_t with_gpus = 0;
  std::size_t users = 0;
  bool all_under_mps = true;
  for (const RankEntry& entry : rank_entries) {
    if (entry.gpus[0] != 0) ++with_gpus;
    if (!entry.uses(gpu)) continue;
    ++users;
    all_under_mps = all_under_mps && entry.under_mps != 0;
  }
  if (users == 0 || with_gpus < std::min<std::size_t>(2, rank_entries.size())) return Sharing::unknown;
  return users == 1 || all_under_mps ? Sharing::concurrent : Sharing::time_sliced;
}

}  // namespace

void join_gpu_table(Mapping table, std::size_t local_rank) {
  static const auto* const kept = new Mapping(std::move(table));
  rank_entries = {reinterpret_cast<RankEntry*>(pointer_to(kept->start())), kept->bytes() / sizeof(RankEntry)};
  if (local_rank < rank_entries.size()) own_entry = &rank_entries[local_rank];
}

void publish_gpu(std::uint64_t gpu, bool under_mps) {
  if (own_entry == nullptr || own_entry->uses(gpu)) return;
  own_entry->under_mps = under_mps ? 1 : 0;
  *std::find(own_entry->gpus.begin(), own_entry->gpus.end() - 1, 0) = gpu;
  ++rank_entries.front().changes;
}

Sharing sharing_of(std::uint64_t gpu) {
  struct Answer {
    std::uint64_t gpu, changes;
    Sharing sharing;
  };
  static constinit std::array<Answer, 16> answers{};
  if (own_entry == nullptr) return Sharing::unknown;
  Answer& answer = answers[gpu / 2 % answers.size()];
  const std::uint64_t changes = rank_entries.front().changes;
  if (answer.gpu != gpu || answer.changes != changes) answer = {gpu, changes, look_up_sharing(gpu)};
  return answer.sharing;
}

Sharing own_sharing() {
  if (own_entry == nullptr || own_entry->gpus[0] == 0) return Sharing::unknown;
  const auto is_sliced = [](const auto& gpu) {
    return gpu != 0 && look_up_sharing(gpu) == Sharing::time_sliced;
  };
  return std::ranges::any_of(own_entry->gpus, is_sliced) ? Sharing::time_sliced : Sharing::concurrent;
}

std::vector<std::uint64_t> own_gpus() { return gpus_in({own_entry, own_entry == nullptr ? 0U : 1U}); }

std::vector<std::uint64_t> gpus_of_node() { return gpus_in(rank_entries); }

const char* name_of(Sharing sharing) {
  return std::array{"unknown", "time-sliced", "concurrent"}.at(static_cast<std::size_t>(sharing));
}

void publish_no_room(bool holds) {
  if ((own_entry->no_room.load(std::memory_order_relaxed) != 0) != holds) own_entry->no_room = holds ? 1 : 0;
}

bool may_have_no_room(std::uint64_t gpu) {
  return std::ranges::any_of(rank_entries,
                             [&](const RankEntry& entry) { return entry.no_room != 0 && entry.uses(gpu); });
}

unsigned most_users_of(std::uint64_t gpu) {
  return static_cast<unsigned>(std::ranges::count_if(
      rank_entries, [&](const RankEntry& entry) { return entry.gpus[0] == 0 || entry.uses(gpu); }));
}

bool shared_with_other_ranks(std::uint64_t gpu) {
  return std::ranges::any_of(rank_entries,
                             [&](const RankEntry& entry) { return &entry != own_entry && entry.uses(gpu); });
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

// The clock is read only if that could change the answer.
bool ranks_take_turns(std::uint64_t gpu) {
  static std::int64_t now = 0;
  return own_entry == nullptr || std::ranges::any_of(rank_entries, [&](const RankEntry& entry) {
           return entry.backoff_until > now && entry.uses(gpu) &&
                  entry.backoff_until > (now = nanoseconds_now());
         });
}

}  // namespace ferry::gpu
