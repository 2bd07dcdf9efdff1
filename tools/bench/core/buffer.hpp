#pragma once
#include <vector>

#include "gpu.hpp"

namespace ferry::bench {

using Bytes = std::vector<std::byte>;

// Memory of one kind. Host memory is pageable, and needs no GPU.
class Buffer {
 public:
  Buffer(Memory memory, std::size_t bytes, const Gpu* gpu);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  // Null for host memory.
  const Gpu* gpu() const { return gpu_; }

  // Both start at the first byte, and are complete on return.
  void write(const Bytes& bytes) const;
  Bytes read(std::size_t count) const;

 private:
  const Gpu* gpu_;
  std::size_t size_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace ferry::bench
