#pragma once
#include <optional>
#include <vector>

#include "support/numbers.hpp"

namespace ferry {

// Hands out parts of slabs, lowest address first, so that a pool touches little memory and
// consecutive requests lie side by side. A part never crosses from one slab into the next.
class RangeAllocator {
 public:
  struct Range {
    Address start = 0;
    std::size_t bytes = 0;
    std::size_t slab = 0;
  };

  void add_slab(Address start, std::size_t bytes, std::size_t slab) { give_back({start, bytes, slab}); }
  std::optional<Range> take(std::size_t bytes);
  void give_back(const Range& range);

 private:
  std::vector<Range> free_;  // sorted by address
};

// Owns one range of an allocator.
class Lease {
 public:
  Lease() = default;
  Lease(RangeAllocator& from, std::size_t bytes);
  Lease(Lease&& other) noexcept : from_(std::exchange(other.from_, nullptr)), range_(other.range_) {}
  Lease& operator=(Lease&& other) noexcept {
    std::swap(from_, other.from_);
    std::swap(range_, other.range_);
    return *this;
  }
  ~Lease() {
    if (from_ != nullptr) from_->give_back(range_);
  }

  // False if the allocator had no room.
  explicit operator bool() const { return from_ != nullptr; }
  Address start() const { return range_.start; }
  std::size_t slab() const { return range_.slab; }

 private:
  RangeAllocator* from_ = nullptr;
  RangeAllocator::Range range_;
};

}  // namespace ferry
