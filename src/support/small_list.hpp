#pragma once
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace ferry {

// A sequence that nearly always has one element, and allocates only when it has more.
template <class T>
class SmallList {
 public:
  T& emplace_back() {
    if (size_ == 1) many_.push_back(one_);
    T& made = size_ == 0 ? one_ : many_.emplace_back();
    ++size_;
    return made;
  }
  void push_back(T value) { emplace_back() = std::move(value); }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return size_ > 1 ? many_.data() : &one_; }
  const T* begin() const { return size_ > 1 ? many_.data() : &one_; }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }
  const T& front() const { return *begin(); }
  T& back() { return *(end() - 1); }

 private:
  T one_{};
  std::vector<T> many_;
  std::size_t size_ = 0;
};

}  // namespace ferry
