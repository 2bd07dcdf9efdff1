#include "buffer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace ferry::bench {
namespace {

std::shared_ptr<std::byte> pageable(std::size_t bytes) {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  void* data = nullptr;
  if (posix_memalign(&data, page_bytes, bytes) != 0)
    throw std::runtime_error("allocating " + std::to_string(bytes) + " bytes of host memory failed");
  return {static_cast<std::byte*>(data), std::free};
}

}  // namespace

Buffer::Buffer(Memory memory, std::size_t bytes, const Gpu* gpu)
    : gpu_(memory == Memory::host ? nullptr : gpu),
      size_(bytes),
      data_(memory == Memory::host ? pageable(bytes) : gpu->allocate(memory, bytes)) {}

void Buffer::write(const Bytes& bytes) const {
  if (gpu_ == nullptr) {
    std::copy(bytes.begin(), bytes.end(), data());
    return;
  }
  gpu_->upload(data(), {.width = bytes.size()}, bytes.data());
  gpu_->synchronize();
}

Bytes Buffer::read(std::size_t count) const {
  if (gpu_ == nullptr) return {data(), data() + count};
  Bytes bytes(count);
  gpu_->download(bytes.data(), data(), {.width = count});
  gpu_->synchronize();
  return bytes;
}

}  // namespace ferry::bench
