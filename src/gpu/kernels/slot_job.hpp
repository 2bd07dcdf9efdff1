// The arguments of the kernels that run on the program's own streams, and move data through slots.
//
// A slot has one writer and some readers, and is cut into segments. Each reader has a 64-bit flag for each
// segment, which equals the slot's token while that is full. Nothing counts, so a graph can replay the same
// arguments for ever.
#pragma once
#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/portable.hpp"
#include "gpu/kernels/reduce_job.hpp"

namespace ferry::gpu {

constexpr unsigned most_segments = 32, most_readers = 32;
constexpr unsigned most_slot_threads = 512;

FERRY_ANYWHERE constexpr std::uint32_t slot_segment_bytes(std::uint32_t bytes) {
  constexpr std::uint32_t least = 16384;
  return ((bytes - 1) / (least * most_segments) + 1) * least;
}
FERRY_ANYWHERE constexpr std::uint32_t segments_of(std::uint32_t bytes) {
  return (bytes - 1) / slot_segment_bytes(bytes) + 1;
}

// A stream says that it has begun to wait. The host makes that `watched`, to see whether the same wait lasts.
enum class Waiting : std::uint32_t { no, begun, watched, given_up };

// What the writer or a reader of a slot tells the hosts and is told, in pinned memory.
struct alignas(64) Party {
  Waiting waiting;
  std::uint32_t stopped;              // by a host: it waits no more, and its data is not to be trusted
  std::uint32_t released;             // by its host: it will not touch the slot again
  std::uint8_t ended[most_segments];  // unless the job repeats
};

// A reduction's operands follow each other, and are its members.
enum class SlotVerb : std::uint8_t { put, get, operand };

struct SlotJob {
  std::uint64_t user, packed;  // as in FusedJob
  std::uint64_t flags;         // a reader's own, or those of all; 0 if the data is there already
  std::uint64_t party;
  std::uint64_t token;
  std::uint32_t bytes, wanted;  // in the slot, and to be copied
  SlotVerb verb;
  std::uint8_t width, cursor;
  std::uint8_t readers;  // whose flags it has
  bool repeats;          // it is in a graph, so a put waits until the readers have cleared their flags
};

struct SlotLaunchHeader {
  std::uint64_t patience;  // in nanoseconds
  std::uint32_t segments, blocks, threads;
};

// Each block takes the segments of all jobs in turn, so puts must come first.
template <unsigned Jobs, unsigned Cursors>
struct SlotJobs {
  static constexpr unsigned most_jobs = Jobs, most_cursors = Cursors;
  SlotLaunchHeader header;
  std::uint16_t end_segment[Jobs];  // only the first operand counts its own
  SlotJob jobs[Jobs];
  Cursor cursors[Cursors > 0 ? Cursors : 1];
};

using FewSlotJobs = SlotJobs<8, 0>;
using ManySlotJobs = SlotJobs<64, 0>;
using TypedSlotJobs = SlotJobs<32, 16>;
// Its `packed_end` is 0 unless the elements go in packs.
struct SlotReduction : SlotJobs<most_readers, 0> {
  ReduceJob reduction;
};
static_assert(sizeof(ManySlotJobs) <= 4096 && sizeof(TypedSlotJobs) <= 4096 && sizeof(SlotReduction) <= 4096);

}  // namespace ferry::gpu
