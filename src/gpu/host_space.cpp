#include "gpu/host_space.hpp"

#include <algorithm>
#include <vector>

#include "gpu/pinned_pool.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

constexpr std::size_t largest_on_heap = 128 * KiB;

// Mappings kept for reuse, which saves two system calls and every page fault.
class Spares {
 public:
  struct Spare {
    Mapping mapping;
    bool touched = false;
  };

  Spare take(std::size_t bytes) {
    const auto found = std::find_if(spares_.rbegin(), spares_.rend(),
                                    [&](const Spare& s) { return s.mapping.bytes() == bytes; });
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
    while (spares_.size() > most || touched_bytes_ > settings().pinned_pool) {
      touched_bytes_ -= weight(spares_.front());
      spares_.erase(spares_.begin());
    }
  }

 private:
  static std::size_t weight(const Spare& spare) { return spare.touched ? spare.mapping.bytes() : 0; }
  static constexpr std::size_t most = 256;
  std::vector<Spare> spares_;
  std::size_t touched_bytes_ = 0;
};

Spares& spares() {
  static auto* const instance = new Spares;
  return *instance;
}

}  // namespace

HostSpace::HostSpace(std::size_t bytes, bool for_gpu) {
  if (for_gpu) lease_ = PinnedPool::instance().take(bytes, PinnedPool::Use::waiting);
  if (lease_) {
    start_ = lease_.start();
  } else if (bytes <= largest_on_heap) {
    heap_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    start_ = address_of(heap_.get());
  } else {
    auto spare = spares().take(round_up(bytes, largest_on_heap));
    mapping_ = std::move(spare.mapping);
    touched_ = spare.touched;
    start_ = mapping_.start();
  }
}

HostSpace& HostSpace::operator=(HostSpace&& other) noexcept {
  std::swap(start_, other.start_);
  std::swap(lease_, other.lease_);
  std::swap(heap_, other.heap_);
  std::swap(mapping_, other.mapping_);
  std::swap(touched_, other.touched_);
  return *this;
}

HostSpace::~HostSpace() {
  if (mapping_.bytes() != 0) spares().keep({std::move(mapping_), touched_});
}

Memory HostSpace::use(Context* context) {
  touched_ = true;
  return lease_ ? PinnedPool::instance().arena().memory_at(start_, context) : Memory{};
}

}  // namespace ferry::gpu
