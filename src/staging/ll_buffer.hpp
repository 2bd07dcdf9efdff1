#pragma once
#include <algorithm>
#include <atomic>
#include <cstring>

#include "gpu/kernels/fused_job.hpp"
#include "support/numbers.hpp"

namespace ferry::staging {

// The host's view of some bytes in the LL format of gpu/kernels/fused_job.hpp. It does not own the memory.
class LlBuffer {
 public:
  static std::size_t room_for(std::size_t bytes) { return 2 * round_up(bytes, gpu::ll_line_data); }

  LlBuffer() = default;
  LlBuffer(Address start, std::size_t bytes) : start_(start), bytes_(bytes) {}

  void clear() const { std::memset(pointer_to(start_), 0, room_for(bytes_)); }
  gpu::FusedJob job(gpu::FusedKind kind) const { return gpu::fused_job(kind, start_, bytes_); }

  // It may be fewer bytes than there is room for.
  void write(const std::byte* data, std::size_t bytes) const {
    for (std::size_t at = 0; at < bytes_; at += gpu::ll_line_data) {
      const std::size_t count = std::min<std::size_t>(bytes - std::min(bytes, at), gpu::ll_line_data);
      std::uint64_t value = 0;
      if (count > 0) copy_line(&value, data + at, count);
      const gpu::LlLine line = gpu::LlLine::of(value, count);
      word(at, 0).store(line.low, std::memory_order_release);
      word(at, 1).store(line.high, std::memory_order_release);
    }
  }

  // Copies out what has come since the last call, and returns whether that has filled it.
  bool read(std::byte* data) {
    for (; read_ < bytes_; read_ += gpu::ll_line_data) {
      const gpu::LlLine line{word(read_, 0).load(std::memory_order_acquire),
                             word(read_, 1).load(std::memory_order_acquire)};
      if (!line.is_written()) return false;
      const std::uint64_t value = line.data();
      copy_line(data + read_, &value, bytes_ - read_);
    }
    return true;
  }

 private:
  // A copy of a fixed size is one instruction.
  static void copy_line(void* to, const void* from, std::size_t most) {
    most >= gpu::ll_line_data ? std::memcpy(to, from, gpu::ll_line_data) : std::memcpy(to, from, most);
  }
  std::atomic_ref<std::uint64_t> word(std::size_t position, std::size_t half) const {
    return std::atomic_ref(reinterpret_cast<std::uint64_t*>(pointer_to(start_ + 2 * position))[half]);
  }

  Address start_ = 0;
  std::size_t bytes_ = 0, read_ = 0;
};

}  // namespace ferry::staging
