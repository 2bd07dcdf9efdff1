#pragma once
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "support/numbers.hpp"
#include "support/tuning.hpp"

namespace ferry::transport {

// One end of a stream of bytes from one process to another, in shared memory that starts as zeros. Each cell
// carries its own number, so a short message costs the reader one cache miss.
class ShmRing {
 public:
  explicit ShmRing(Address memory) : shared_(reinterpret_cast<Shared*>(pointer_to(memory))) {}

  // Returns how many of the bytes there was room for. The first cell gets its number last, so that the reader
  // keeps off the others until they are written.
  std::size_t write(std::span<const std::byte> bytes) {
    const std::size_t wanted = divide_up(bytes.size(), cell_bytes);
    if (next_ + wanted - taken_ > cells) taken_ = shared_->taken.load(std::memory_order_acquire);
    const std::size_t count = std::min<std::size_t>(wanted, cells - (next_ - taken_));
    const std::size_t written = std::min(bytes.size(), count * cell_bytes);
    for (std::size_t index = count; index-- > 0;) {
      Cell& cell = shared_->ring[(next_ + index) % cells];
      const std::size_t left = written - index * cell_bytes;
      cell.left = static_cast<std::uint32_t>(left);
      std::memcpy(cell.bytes.data(), &bytes[index * cell_bytes], std::min(left, cell_bytes));
      cell.number.store(static_cast<std::uint32_t>(next_ + index + 1), std::memory_order_release);
    }
    next_ += count;
    return written;
  }

  // Appends what has come, about a ringful at most, and returns whether anything had.
  bool read(std::vector<std::byte>& out) {
    const std::uint64_t first = next_;
    while (next_ - first < cells && shared_->ring[next_ % cells].number.load(std::memory_order_acquire) ==
                                        static_cast<std::uint32_t>(next_ + 1)) {
      std::size_t at = out.size();
      out.resize(at + std::clamp<std::size_t>(shared_->ring[next_ % cells].left, 1, cells * cell_bytes));
      for (; at < out.size(); at += cell_bytes)
        std::memcpy(&out[at], shared_->ring[next_++ % cells].bytes.data(),
                    std::min(out.size() - at, cell_bytes));
    }
    if (next_ != first) shared_->taken.store(next_, std::memory_order_release);
    return next_ != first;
  }

 private:
  static constexpr std::size_t cell_bytes = 56;
  struct alignas(64) Cell {
    std::atomic<std::uint32_t> number;  // from 1
    std::uint32_t left;                 // of what was written at once, from this cell on
    std::array<std::byte, cell_bytes> bytes;
  };
  static constexpr std::size_t cells = tuning::ring_bytes / sizeof(Cell) - 1;
  struct Shared {
    alignas(64) std::atomic<std::uint64_t> taken;
    std::array<Cell, cells> ring;
  };
  static_assert(sizeof(Shared) == tuning::ring_bytes);

  Shared* shared_;
  std::uint64_t next_ = 0;   // cells written, or read
  std::uint64_t taken_ = 0;  // as the writer last saw it
};

}  // namespace ferry::transport
