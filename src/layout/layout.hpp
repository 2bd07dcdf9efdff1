#pragma once
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "gpu/kernels/copy_job.hpp"
#include "support/numbers.hpp"

namespace ferry::layout {

class Table;

struct Stride {
  std::uint64_t count = 0;
  std::int64_t step = 0;
  bool operator==(const Stride&) const = default;
};

// `count` blocks of `width` bytes, `step` apart, the first at `offset`.
struct Blocks {
  std::int64_t offset;
  std::size_t width;
  std::size_t count;
  std::int64_t step;
};

// Where each byte of a message lies, relative to a base address: up to four nested strides around
// one block or around a table of blocks. The bytes in that order are the message's packed form.
// Building one throws if an offset or a size overflows.
class Layout {
 public:
  Layout() = default;
  explicit Layout(std::size_t bytes)
      : leaf_bytes_(bytes), bytes_(bytes), high_(narrow<std::int64_t>(bytes)) {}
  explicit Layout(std::shared_ptr<const Table> table);

  Layout repeated(std::uint64_t count, std::int64_t step) const;
  Layout shifted(std::int64_t by) const;

  std::size_t bytes() const { return bytes_; }
  bool contiguous() const { return depth_ == 0 && !table_; }
  std::int64_t origin() const { return origin_; }
  // Outermost first.
  std::span<const Stride> strides() const { return {strides_.data(), depth_}; }
  std::size_t leaf_bytes() const { return leaf_bytes_; }
  const std::shared_ptr<const Table>& table() const { return table_; }
  // The offsets touched lie in [low, high).
  std::int64_t low() const { return low_; }
  std::int64_t high() const { return high_; }
  std::size_t span() const { return static_cast<std::size_t>(high_) - static_cast<std::size_t>(low_); }

  // Every distance and length within the layout, ORed together. The origin is left out.
  std::uint64_t alignment_bits() const;
  std::size_t block_count() const;
  // How many `Blocks` a walk of the whole layout yields.
  std::size_t group_count() const;

  // Visits the packed range [start, start + bytes), in order.
  void walk(std::size_t start, std::size_t bytes, const std::function<void(const Blocks&)>& visit) const;

  bool same_shape(const Layout& other) const;
  bool operator==(const Layout& other) const { return origin_ == other.origin_ && same_shape(other); }

 private:
  std::size_t repeats() const { return leaf_bytes_ == 0 ? 0 : bytes_ / leaf_bytes_; }

  std::int64_t origin_ = 0;
  std::size_t depth_ = 0;
  std::array<Stride, gpu::max_levels> strides_{};
  std::size_t leaf_bytes_ = 0;
  std::shared_ptr<const Table> table_;
  std::size_t bytes_ = 0;
  std::int64_t low_ = 0;
  std::int64_t high_ = 0;
};

template <class A, class B>
std::int64_t checked_sum(A a, B b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Error(Fault::type, "a datatype's offsets overflow");
  return sum;
}

template <class A, class B>
std::int64_t checked_product(A a, B b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Error(Fault::type, "a datatype's size overflows");
  return product;
}

}  // namespace ferry::layout
