#pragma once
#include <cstdint>

#include "support/numbers.hpp"

namespace ferry {

std::size_t page_bytes();

// Owns a range of host addresses. A page takes memory only once it is touched.
class Mapping {
 public:
  Mapping() = default;
  // Maps `file` shared, or else fresh private memory. Throws if the system refuses.
  explicit Mapping(std::size_t bytes, int file = -1);
  Mapping(Mapping&& other) noexcept
      : start_(std::exchange(other.start_, 0)), bytes_(std::exchange(other.bytes_, 0)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  Address start() const { return start_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Address start_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace ferry
