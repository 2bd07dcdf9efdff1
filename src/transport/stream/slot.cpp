#include "transport/stream/slot.hpp"

#include <bit>

#include "gpu/pinned_pool.hpp"
#include "runtime/engine.hpp"
#include "support/spin_lock.hpp"
#include "transport/peers.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::transport {
namespace {

struct OwnSlot {
  const SlotShape& shape() const { return *reinterpret_cast<const SlotShape*>(pointer_to(header.start())); }
  bool is_released() const {
    auto* const parties = reinterpret_cast<gpu::Party*>(pointer_to(header.start() + shape_bytes));
    return std::all_of(parties, parties + 1 + shape().readers,
                       [](gpu::Party& party) { return PartyView(party).released(); });
  }

  staging::Block header, data;
  Lease space;
};

auto* const own_slots = new std::vector<OwnSlot>;
std::size_t own_slots_after_sweep = 0, slot_bytes_since_sweep = 0;

constinit SpinLock spare_ends_lock;
constinit SpareBlocks spare_ends;

std::size_t header_bytes(unsigned readers) { return shape_bytes + (1 + readers) * sizeof(gpu::Party); }
std::size_t flag_room(std::size_t bytes, unsigned readers) {
  constexpr std::size_t line = 128;
  return round_up(readers * sizeof(std::uint64_t) * gpu::segments_of(narrow<std::uint32_t>(bytes)), line);
}

// Its low half is never 0, since a stream waits for 32 bits. Nobody can guess it, so no old data equals it.
Topic new_token() {
  static std::uint64_t slots = 0;
  const Job& job = engine().job;
  return subtopic(subtopic(topics::slots ^ job.secret()[1], narrow<std::uint64_t>(job.rank())), ++slots) | 1U;
}

// Null if the pool is full, or cannot be pinned.
SlotShape* take_header(OwnSlot& slot, gpu::Context& context, std::size_t bytes) {
  if (own_slots->size() >= 2 * own_slots_after_sweep + tuning::slots_per_sweep ||
      slot_bytes_since_sweep >= tuning::slot_bytes_per_sweep)
    sweep_own_slots();
  slot.header = staging::Block::pinned(bytes, &context);
  if (!slot.header.is_pinned()) return nullptr;
  return static_cast<SlotShape*>(std::memset(pointer_to(slot.header.start()), 0, bytes));
}

NewSlot try_slot(gpu::Context& context, const SlotRequest& request) {
  const auto& [bytes, readers, repeats, outbox, flags_on_gpu] = request;
  const std::size_t flags = flag_room(bytes, readers);
  OwnSlot slot;
  SlotShape* const shape = take_header(slot, context, header_bytes(readers) + (flags_on_gpu ? 0 : flags));
  if (shape == nullptr) return {};
  if (outbox != nullptr) slot.space = Lease(outbox->free, flags + bytes);
  if (outbox == nullptr) slot.data = staging::Block::pinned(bytes, &context);
  const Address pool = gpu::PinnedPool::instance().arena().start();
  const std::size_t place = (slot.header.start() - pool) / shape_bytes;
  if ((!slot.space && !slot.data.is_pinned()) || place > UINT32_MAX) return {};

  const Address data = slot.space ? slot.space.start() + flags : slot.data.start();
  const Address flags_start = flags_on_gpu ? slot.space.start() : slot.header.start() + header_bytes(readers);
  *shape = {new_token(),
            data - (slot.space ? outbox->space.start() : pool),
            flags_start - (flags_on_gpu ? outbox->space.start() : pool),
            narrow<std::uint32_t>(bytes),
            outbox != nullptr ? outbox->number : 0,
            narrow<std::uint8_t>(readers),
            outbox != nullptr,
            flags_on_gpu,
            repeats};
  slot_bytes_since_sweep += bytes;
  own_slots->push_back(std::move(slot));
  auto end = std::make_unique<SlotEnd>(*shape, 0);
  end->data = data;
  end->flags = flags_start;
  end->context = &context;
  return {std::move(end), static_cast<std::uint32_t>(place)};
}

}  // namespace

void* SlotEnd::operator new(std::size_t bytes) {
  const std::lock_guard guard(spare_ends_lock);
  return spare_ends.take(bytes);
}

void SlotEnd::operator delete(void* block, std::size_t) noexcept {
  const std::lock_guard guard(spare_ends_lock);
  spare_ends.give_back(block);
}

bool PartyView::has_ended(unsigned segments) const {
  return std::all_of(party_->ended, party_->ended + segments, [](std::uint8_t& ended) {
    return std::atomic_ref(ended).load(std::memory_order_acquire) != 0;
  });
}

void PartyView::mark_ended(unsigned segments) const {
  for (std::uint8_t& ended : std::span(party_->ended, segments))
    std::atomic_ref(ended).store(1, std::memory_order_release);
}

std::span<std::uint64_t> SlotEnd::own_flags() const {
  auto* const all = reinterpret_cast<std::uint64_t*>(pointer_to(flags));
  return writes() ? std::span(all, std::size_t{shape.readers} * segments())
                  : std::span(all + std::size_t{party_ - 1} * segments(), segments());
}

bool SlotEnd::flags_are(bool full) const {
  return std::ranges::all_of(own_flags(), [&](std::uint64_t& flag) {
    return (std::atomic_ref(flag).load(std::memory_order_acquire) == shape.token) == full;
  });
}

void SlotEnd::set_flags(bool full) const {
  for (std::uint64_t& flag : own_flags())
    std::atomic_ref(flag).store(full ? shape.token : 0, std::memory_order_release);
}

void SlotEnd::describe(gpu::SlotCopy& copy, gpu::SlotVerb verb, std::size_t wanted) const {
  gpu::SlotJob& job = copy.job;
  job.packed = data;
  job.flags = flags != 0 ? address_of(own_flags().data()) : 0;
  job.party = own().address();
  job.token = shape.token;
  job.bytes = shape.bytes;
  job.wanted = narrow<std::uint32_t>(wanted);
  job.verb = verb;
  job.width = static_cast<std::uint8_t>(1U << std::countr_zero(job.width | data));
  job.readers = writes() ? shape.readers : 1;
  job.repeats = shape.repeats;
  copy.stream_waits = flags != 0 && !shape.flags_on_gpu;
}

std::size_t largest_slot() { return std::min(outbox_bytes() / tuning::outbox_share_of_slot, GiB); }

// Slots come back as the streams catch up, or graphs go, unless their messages have yet to be received.
NewSlot take_slot(gpu::Context& context, const SlotRequest& request) {
  static constinit Backoff backoff;
  NewSlot slot = try_slot(context, request);
  if (slot.end || (request.outbox == nullptr && request.bytes > staging::slab_bytes())) return slot;
  const bool waits = request.repeats || !backoff.lasts();
  const auto deadline = std::chrono::steady_clock::now() +
                        (request.repeats ? tuning::short_capture_patience : tuning::slot_room_patience);
  drive([&] {
    release_ended_slots();
    sweep_own_slots();
    slot = try_slot(context, request);
    return slot.end || !waits || std::chrono::steady_clock::now() > deadline;
  });
  if (waits && !slot.end) backoff.begin();
  return slot;
}

SlotEndPtr open_slot(int writer, const SharedFile::Key& key, const SlotName& name, gpu::Context* context) {
  gpu::Arena* const pool =
      writer == engine().job.rank() ? &gpu::PinnedPool::instance().arena() : peer_of(writer).reach_pool(key);
  if (pool == nullptr) throw Error(Fault::resource, "the sender's pinned pool cannot be mapped");
  const std::size_t offset = name.place * shape_bytes;
  if (!pool->holds(offset, header_bytes(name.reader + 1U))) protocol_error();
  auto& shape = *reinterpret_cast<SlotShape*>(pointer_to(pool->start() + offset));
  if (shape.token != name.token) protocol_error();

  auto end = std::make_unique<SlotEnd>(shape, 1U + name.reader);
  end->peers.push_back(writer);
  MappedOutbox outbox;
  if (shape.data_on_gpu) outbox = map_outbox(writer, shape.outbox, context);
  end->data = (shape.data_on_gpu ? outbox.start : pool->start()) + shape.data;
  end->flags = (shape.flags_on_gpu ? outbox.start : pool->start()) + shape.flags;
  end->memory = shape.data_on_gpu ? outbox.memory : pool->memory_at(end->data, context);
  end->import = std::move(outbox.import);
  const bool reaches_data =
      shape.data_on_gpu ? end->memory.context == context : end->memory.kind == gpu::Kind::pinned;
  if (reaches_data && pool->memory_at(address_of(&shape), context).kind == gpu::Kind::pinned)
    end->context = context;
  return end;
}

SlotEndPtr slot_around(Address data, std::size_t bytes, bool repeats, gpu::Context& context,
                       staging::Block& block) {
  OwnSlot slot;
  SlotShape* const shape = take_header(slot, context, header_bytes(1));
  if (shape == nullptr) return nullptr;
  *shape = {0, 0, 0, narrow<std::uint32_t>(bytes), 0, 1, false, false, repeats};
  slot.data = std::move(block);
  slot_bytes_since_sweep += bytes;
  own_slots->push_back(std::move(slot));
  auto end = std::make_unique<SlotEnd>(*shape, 1);
  end->writer().mark_ended(end->segments());
  end->writer().release();
  end->data = data;
  end->context = &context;
  return end;
}

void sweep_own_slots() {
  std::erase_if(*own_slots, [](const OwnSlot& slot) { return slot.is_released(); });
  own_slots_after_sweep = own_slots->size();
  slot_bytes_since_sweep = 0;
}

}  // namespace ferry::transport
