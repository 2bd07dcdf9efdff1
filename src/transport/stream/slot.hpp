// Enqueued data waits in a slot of its writer's. The writer's stream fills it, and each reader's stream or
// host copies it out. So a stream only ever waits for work that another has been given, and never for a
// driver call.
//
// A slot's header and parties lie in the writer's pinned pool. Its data lies in the outbox if all readers
// have mapped that, and its flags too if they are concurrent. Kernels poll only those. The rest is pinned.
#pragma once
#include <atomic>

#include "gpu/slot_launch.hpp"
#include "runtime/topic.hpp"
#include "staging/pool.hpp"
#include "support/shared_file.hpp"
#include "transport/stream/outbox.hpp"

namespace ferry::transport {

// What a reader is told.
struct SlotName {
  Topic token;
  std::uint64_t bytes;
  std::uint32_t place;  // of the header in the pool, in units of `shape_bytes`
  std::uint16_t reader, repeats;
  std::int32_t tag;  // of its proxy, for a reader on another node
};

struct SlotShape {
  Topic token;
  std::uint64_t data, flags;    // offsets in the outbox or in the pool
  std::uint32_t bytes, outbox;  // the latter is its number
  std::uint8_t readers;
  bool data_on_gpu, flags_on_gpu, repeats;
};

// A header starts with the shape. The parties follow it: the writer, then the readers.
constexpr std::size_t shape_bytes = round_up(sizeof(SlotShape), alignof(gpu::Party));

// The values of Party::stopped.
enum class Stop : std::uint32_t { no, failed, withdrawn };

// A party's words, which other processes and GPUs use too.
class PartyView {
 public:
  explicit PartyView(gpu::Party& party) : party_(&party) {}

  Address address() const { return address_of(party_); }
  std::atomic_ref<gpu::Waiting> waiting() const { return std::atomic_ref(party_->waiting); }
  Stop stopped() const {
    return static_cast<Stop>(std::atomic_ref(party_->stopped).load(std::memory_order_acquire));
  }
  void stop(Stop why) const { std::atomic_ref(party_->stopped).store(static_cast<std::uint32_t>(why)); }
  bool released() const { return std::atomic_ref(party_->released).load(std::memory_order_acquire) != 0; }
  void release() const { std::atomic_ref(party_->released).store(1, std::memory_order_release); }
  bool has_ended(unsigned segments) const;
  void mark_ended(unsigned segments) const;

 private:
  gpu::Party* party_;
};

// One party's hold on a slot, which it releases when it is destroyed. It needs no lock.
class SlotEnd : Immovable {
 public:
  SlotEnd(SlotShape& header, unsigned party)
      : shape(header),
        parties_(reinterpret_cast<gpu::Party*>(pointer_to(address_of(&header) + shape_bytes))),
        party_(party) {}
  ~SlotEnd() { own().release(); }
  // They are recycled, but any thread may destroy one without the lock.
  static void* operator new(std::size_t bytes);
  static void operator delete(void* block, std::size_t bytes) noexcept;

  bool writes() const { return party_ == 0; }
  unsigned segments() const { return gpu::segments_of(shape.bytes); }
  PartyView own() const { return PartyView(parties_[party_]); }
  PartyView writer() const { return PartyView(parties_[0]); }
  PartyView reader(unsigned index) const { return PartyView(parties_[1 + index]); }
  // Whether that holds for the writer, or if this is the writer, for any reader.
  template <class Holds>
  bool any_counterpart(const Holds& holds) const {
    for (unsigned index = 0; writes() && index < shape.readers; ++index) {
      if (holds(reader(index))) return true;
    }
    return !writes() && holds(writer());
  }

  // For flags in pinned memory: a reader's own, or for the writer those of all.
  bool flags_are(bool full) const;
  void set_flags(bool full) const;
  // Whether the flags let this party go on.
  bool may_go_on() const { return flags_are(!writes()); }

  // Fills in this end of a job whose user's end is there.
  void describe(gpu::SlotCopy& copy, gpu::SlotVerb verb, std::size_t wanted) const;
  layout::Buffer buffer() const { return {data, shape.bytes, memory}; }

  const SlotShape shape;
  Address data = 0, flags = 0;      // in this process; without flags the data is there already
  gpu::Memory memory;               // of the data
  gpu::Context* context = nullptr;  // whose kernels can reach all that, if any
  SmallList<int> peers;             // the counterparts' ranks in the job
  Topic communicator = 0;           // for a late failure
  // What the GPU needs for as long as it may use the slot.
  gpu::Imports::Handle import;
  std::shared_ptr<const layout::Table> table;

 private:
  std::span<std::uint64_t> own_flags() const;

  gpu::Party* parties_;
  unsigned party_;
};
using SlotEndPtr = std::unique_ptr<SlotEnd>;

// The rest needs the lock, and may give it up.

std::size_t largest_slot();

// The writer's end of a new one, and where its header is. It is null if there is no room.
struct NewSlot {
  SlotEndPtr end;
  std::uint32_t place = 0;
};
struct SlotRequest {
  std::size_t bytes;
  unsigned readers;
  bool repeats;
  Outbox* outbox = nullptr;  // else it is pinned
  bool flags_on_gpu = false;
};
// It waits a little for room.
NewSlot take_slot(gpu::Context& context, const SlotRequest& request);
// A reader's end of a slot on this node. It is for that context's kernels if it can be. Throws if the slot is
// out of reach.
SlotEndPtr open_slot(int writer, const SharedFile::Key& pool, const SlotName& name, gpu::Context* context);
// For data that is there already, and stays until the stream has read it. On success it takes `block`.
SlotEndPtr slot_around(Address data, std::size_t bytes, bool repeats, gpu::Context& context,
                       staging::Block& block);
// Frees this rank's slots that all have released.
void sweep_own_slots();

}  // namespace ferry::transport
