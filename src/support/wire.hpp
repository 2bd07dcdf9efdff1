// Plain values to and from the bytes that ranks exchange.
#pragma once
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "support/error.hpp"

namespace ferry {

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return std::as_bytes(std::span(&value, 1));
}

class Writer {
 public:
  explicit Writer(std::vector<std::byte>& out) : out_(out) {}

  template <class T>
  void put(const T& value) {
    put_all(std::span<const T>(&value, 1));
  }
  template <class T>
  void put_all(std::span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    const auto bytes = std::as_bytes(values);
    out_.insert(out_.end(), bytes.begin(), bytes.end());
  }

 private:
  std::vector<std::byte>& out_;
};

// Never reads past the end: the bytes come from another process.
class Reader {
 public:
  Reader() = default;
  explicit Reader(std::span<const std::byte> in) : in_(in) {}

  template <class T>
  T get() {
    static_assert(std::is_trivially_copyable_v<T>);
    T value;
    std::memcpy(&value, take(1, sizeof(T)).data(), sizeof(T));
    return value;
  }
  template <class T>
  std::vector<T> get_all(std::size_t count) {
    const auto bytes = take(count, sizeof(T));
    std::vector<T> values(count);
    if (count > 0) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  std::span<const std::byte> get_bytes(std::size_t count) { return take(count, 1); }

  std::size_t left() const { return in_.size(); }

 private:
  std::span<const std::byte> take(std::size_t count, std::size_t each) {
    if (count > in_.size() / each) throw Error(Fault::peer, "a peer sent a short control message");
    const auto taken = in_.first(count * each);
    in_ = in_.subspan(taken.size());
    return taken;
  }
  std::span<const std::byte> in_;
};

}  // namespace ferry
