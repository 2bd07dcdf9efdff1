#include "staging/pool.hpp"

#include <sys/mman.h>

#include "gpu/context.hpp"
#include "gpu/pinned_pool.hpp"
#include "support/settings.hpp"
#include "support/shared_file.hpp"

namespace ferry::staging {
namespace {

// Pageable mappings kept for reuse, which saves two system calls and every page fault.
class SpareMappings {
 public:
  struct Spare {
    Mapping mapping;
    bool touched = false;
  };

  Spare take(std::size_t bytes) {
    const auto found = std::find_if(spares_.rbegin(), spares_.rend(),
                                    [&](const Spare& each) { return each.mapping.bytes() == bytes; });
    if (found == spares_.rend()) return {Mapping(bytes)};
    Spare spare = std::move(*found);
    spares_.erase(std::next(found).base());
    touched_bytes_ -= weight(spare);
    return spare;
  }

  void keep(Spare spare) {
    if (weight(spare) > settings().pinned_pool) return;
    touched_bytes_ += weight(spare);
    spares_.push_back(std::move(spare));
    while (spares_.size() > tuning::most_spare_mappings || touched_bytes_ > settings().pinned_pool) {
      touched_bytes_ -= weight(spares_.front());
      spares_.erase(spares_.begin());
    }
  }

 private:
  static std::size_t weight(const Spare& spare) { return spare.touched ? spare.mapping.bytes() : 0; }

  std::vector<Spare> spares_;
  std::size_t touched_bytes_ = 0;
};
auto* const spare_mappings = new SpareMappings;

// Any number of addresses, all backed by the same few pages.
Mapping aliased_pages(std::size_t bytes) {
  const std::size_t piece = round_up(std::max(MiB, bytes / 4096), MiB);
  const SharedFile pages("ferry-sink", piece);
  Mapping all(round_up(bytes, piece), pages.descriptor());
  for (std::size_t at = piece; at < all.bytes(); at += piece) {
    if (mmap(pointer_to(all.start() + at), piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             pages.descriptor(), 0) == MAP_FAILED)
      throw std::bad_alloc();
  }
  return all;
}

}  // namespace

std::size_t slab_bytes() { return gpu::Arena::slab_bytes_for(settings().pinned_pool); }

WaitList& room() {
  static auto* const waiting = new WaitList;
  return *waiting;
}

Block::Block(Lease lease, gpu::Context* context)
    : start_(lease ? lease.start() : 0), context_(context), lease_(std::move(lease)) {}

Block& Block::operator=(Block&& other) noexcept {
  std::destroy_at(this);
  return *std::construct_at(this, std::move(other));
}

Block::~Block() {
  if (lease_ && drains_) room().wake();
  if (mapping_.bytes() != 0 && reusable_) spare_mappings->keep({std::move(mapping_), touched_});
}

Block Block::pinned(std::size_t bytes, gpu::Context* context) {
  return {gpu::PinnedPool::instance().take(bytes, gpu::PinnedPool::Use::waiting), context};
}

Block Block::draining(std::size_t bytes, gpu::Context* context) {
  Block block(gpu::PinnedPool::instance().take(bytes, gpu::PinnedPool::Use::moving), context);
  block.drains_ = true;
  return block;
}

Block Block::on_device(std::size_t bytes, gpu::Context* context) {
  Block block(context != nullptr ? context->pool().take(bytes) : Lease(), context);
  block.on_gpu_ = static_cast<bool>(block);
  return block;
}

Block Block::on_host(std::size_t bytes, gpu::Context* context) {
  Block block = context != nullptr ? pinned(bytes, context) : Block();
  if (block) return block;
  if (bytes <= tuning::largest_heap_block) {
    block.heap_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    block.start_ = address_of(block.heap_.get());
    return block;
  }
  auto spare = spare_mappings->take(round_up(bytes, tuning::largest_heap_block));
  block.mapping_ = std::move(spare.mapping);
  block.start_ = block.mapping_.start();
  block.touched_ = spare.touched;
  block.reusable_ = true;
  return block;
}

Block Block::near(std::size_t bytes, gpu::Context* context) {
  Block block = on_device(bytes, context);
  return block ? std::move(block) : on_host(bytes, context);
}

Block Block::sink(std::size_t bytes) {
  if (bytes <= tuning::largest_heap_block) return on_host(bytes, nullptr);
  Block block;
  block.mapping_ = aliased_pages(bytes);
  block.start_ = block.mapping_.start();
  return block;
}

Block Block::or_sink(OperationContext& op, std::size_t bytes, gpu::Context* context) {
  Block block;
  op.attempt([&] { block = on_host(bytes, context); });
  return block ? std::move(block) : sink(bytes);
}

bool Block::is_pinned() const {
  return lease_ && gpu::PinnedPool::instance().arena().memory_at(start_, context_).kind == gpu::Kind::pinned;
}

gpu::Memory Block::touch() {
  touched_ = true;
  if (!lease_) return {};
  return on_gpu_ ? context_->pool().memory_of(lease_)
                 : gpu::PinnedPool::instance().arena().memory_at(start_, context_);
}

layout::Buffer Block::view(layout::Layout layout, std::int64_t at) {
  if (layout.bytes() == 0 || start_ == 0) return {};
  return layout::Buffer::in_one_run(displaced(start_, at), std::move(layout), touch());
}

layout::Buffer Block::view(std::size_t bytes) {
  if (bytes == 0 || start_ == 0) return {};
  return {start_, bytes, touch()};
}

}  // namespace ferry::staging
