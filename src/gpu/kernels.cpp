#include "gpu/kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "gpu/context.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"
#include "support/tuning.hpp"
#include "support/vendor.hpp"

namespace ferry::gpu {
namespace {

std::size_t blocks_for(const CopyJob& job) {
  return divide_up(job.bytes / job.width, std::size_t{block_threads} * job.units_per_thread);
}

// Whether no pack would be misaligned, or straddle the edge of what a member receives.
bool can_pack(const ReduceJob& job) {
  std::uint64_t bits = job.first * job.element_bytes;
  for (const Member& member : std::span(job.members, job.member_count)) {
    bits |= member.input;
    if (member.first >= member.end) continue;
    bits |= member.output | member.first * job.element_bytes;
    if (member.end < job.end) bits |= member.end * job.element_bytes;
  }
  return job.arithmetic.number <= last_packed && bits % pack_bytes == 0;
}

}  // namespace

// If threads race, the first to finish decides, and the others' kernels stay unused.
bool Kernels::load() {
  constexpr std::array<const char*, kernel_count> names{
      "ferry_copy_one",    "ferry_copy_many",  "ferry_spread",      "ferry_reduce_narrow",
      "ferry_reduce_wide", "ferry_fused_few",  "ferry_fused_many",  "ferry_fused_typed",
      "ferry_slots_few",   "ferry_slots_many", "ferry_slots_typed", "ferry_slots_reduce"};
  if (tries_left_ == 0 || backoff_.lasts()) return false;
  try {
    std::array<KernelHandle*, kernel_count> functions{};
    BlockingScope(context_)->load_kernels(names, functions);
    if (!std::exchange(loaded_, true)) functions_ = functions;
  } catch (const Error& error) {
    backoff_.begin();
    if (error.fault() == Fault::memory) {
      say_gpu_is_full(error);
    } else {
      tries_left_ -= std::min(tries_left_, 1U);
      say_once("kernels",
               fmt::format("{}; derived datatypes and reductions will be slow. Build Ferry with a {} "
                           "toolkit that matches this driver and GPU",
                           error.what(), vendor().toolkit));
    }
  }
  return loaded_;
}

void Kernels::copy(std::span<const CopyJob> jobs, Launching& launching) {
  while (jobs.size() > 1) {
    CopyJobs all{};
    const std::size_t count = std::min<std::size_t>(jobs.size(), max_jobs);
    std::size_t blocks = 0;
    for (std::size_t i = 0; i < count; ++i) {
      blocks += blocks_for(jobs[i]);
      all.jobs[i] = jobs[i];
      all.end_block[i] = narrow<std::uint32_t>(blocks);
    }
    jobs = jobs.subspan(count);
    launch(copy_many, blocks, &all, jobs.empty(), launching);
  }
  if (!jobs.empty()) launch(copy_one, blocks_for(jobs[0]), jobs.data(), true, launching);
}

void Kernels::spread(std::span<BlockCopy> copies, Launching& launching) {
  constexpr std::uint8_t wide = 16, narrowest = 4;
  constexpr std::size_t block_bytes = std::size_t{block_threads} * spread_units_per_thread * wide;
  // Shorter arguments make a launch 0.3 us quicker.
  if (copies.size() == 1 && (copies[0].from | copies[0].to | copies[0].bytes) % wide == 0) {
    const CopyJob job{{copies[0].from, 0, 0, 0, {}}, {copies[0].to, 0, 0, 0, {}}, copies[0].bytes, wide, 1};
    if (blocks_for(job) <= tuning::most_signalling_blocks)
      return launch(copy_one, blocks_for(job), &job, true, launching);
  }
  std::ranges::sort(copies, {}, [](const BlockCopy& copy) { return std::tuple(copy.from, copy.bytes); });
  while (!copies.empty()) {
    SpreadJob job{};
    Source* source = nullptr;
    std::size_t blocks = 0;
    std::uint8_t taken = 0;
    for (const BlockCopy& copy : copies.first(std::min<std::size_t>(copies.size(), max_targets))) {
      if (source == nullptr || source->address != copy.from || source->bytes != copy.bytes) {
        if (source == &job.sources[max_sources - 1]) break;
        source = source == nullptr ? job.sources : source + 1;
        blocks += divide_up(copy.bytes, block_bytes);
        *source = {copy.from, copy.bytes, narrow<std::uint32_t>(blocks), wide, taken, taken};
      }
      if ((copy.from | copy.to) % wide != 0) source->width = narrowest;
      job.targets[taken] = copy.to;
      source->end_target = ++taken;
    }
    copies = copies.subspan(taken);
    launch(spread_blocks, blocks, &job, copies.empty(), launching);
  }
}

void Kernels::reduce(ReduceJob& job, Launching& launching) {
  const std::size_t lanes = pack_bytes / job.element_bytes;
  const std::size_t packs = can_pack(job) ? (job.end - job.first) / lanes : 0;
  job.packed_end = job.first + packs * lanes;
  job.packed_blocks = narrow<std::uint32_t>(divide_up(packs, block_threads));
  launch(job.arithmetic.number <= last_narrow ? reduce_narrow : reduce_wide,
         job.packed_blocks + divide_up(job.end - job.packed_end, block_threads), &job, true, launching);
}

void Kernels::launch(Name name, std::size_t blocks, const void* job, bool last, Launching& launching) {
  Signal signal = last && blocks <= tuning::most_signalling_blocks ? launching.signal : Signal{};
  std::array<void*, 2> arguments{const_cast<void*>(job), &signal};
  device().launch(functions_.at(name), narrow<unsigned>(blocks), block_threads, arguments.data(),
                  launching.stream);
  launching.signalled = signal.flag != 0;
  counters.kernel_launches.add();
}

}  // namespace ferry::gpu
