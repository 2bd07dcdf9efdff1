// Memory for the objects that every message makes. malloc is slow once a burst of them overflows
// its small per-thread cache. Not thread-safe: use it only under the lock.
#pragma once
#include <array>
#include <new>
#include <vector>

#include "support/numbers.hpp"

namespace ferry {

// Blocks of one size.
class SpareBlocks {
 public:
  void* take(std::size_t bytes) {
    if (first_ == nullptr) return ::operator new(bytes);
    --count_;
    return std::exchange(first_, first_->next);
  }

  void give_back(void* block) noexcept {
    if (count_ == most_kept) return ::operator delete(block);
    ++count_;
    first_ = new (block) Spare{first_};
  }

 private:
  struct Spare {
    Spare* next;
  };
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t most_kept = 0;  // reuse would hide a use after free
#else
  static constexpr std::size_t most_kept = 256;
#endif

  Spare* first_ = nullptr;
  std::size_t count_ = 0;
};

class Recycler {
 public:
  static void* take(std::size_t bytes) {
    SpareBlocks* const bin = bin_for(bytes);
    return bin != nullptr ? bin->take(round_up(bytes, step)) : ::operator new(bytes);
  }

  static void give_back(void* block, std::size_t bytes) noexcept {
    SpareBlocks* const bin = bin_for(bytes);
    bin != nullptr ? bin->give_back(block) : ::operator delete(block);
  }

 private:
  static constexpr std::size_t step = 64;

  static SpareBlocks* bin_for(std::size_t bytes) {
    static constinit std::array<SpareBlocks, 48> bins{};
    return divide_up(bytes, step) < bins.size() ? &bins[divide_up(bytes, step)] : nullptr;
  }
};

// A base class that makes `new` and `delete` recycle.
struct Recycled {
  static void* operator new(std::size_t bytes) { return Recycler::take(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { Recycler::give_back(block, bytes); }
};

template <class T>
struct RecyclingAllocator {
  using value_type = T;
  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>&) {}  // NOLINT(google-explicit-constructor)

  T* allocate(std::size_t count) { return static_cast<T*>(Recycler::take(count * sizeof(T[1]))); }
  void deallocate(T* block, std::size_t count) { Recycler::give_back(block, count * sizeof(T[1])); }
  bool operator==(const RecyclingAllocator&) const { return true; }
};

template <class T>
using RecycledVector = std::vector<T, RecyclingAllocator<T>>;

}  // namespace ferry
