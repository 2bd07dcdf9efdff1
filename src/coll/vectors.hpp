// A reduction's buffers, by element.
#pragma once
#include <algorithm>

#include "coll/collective.hpp"

namespace ferry::coll {

struct Range {
  std::size_t first = 0, end = 0;

  std::size_t size() const { return end - first; }
  bool empty() const { return first == end; }
  Range within(const Range& other) const {
    return {std::clamp(first, other.first, other.end), std::clamp(end, other.first, other.end)};
  }
  Range counted_from(std::size_t origin) const {
    return empty() ? Range{} : Range{first - origin, end - origin};
  }
};

struct Vectors {
  const datatype::Analysis* type = nullptr;
  std::size_t count = 0;
  layout::Buffer input;  // the elements from `input_first` on, or empty on a rank that gives none
  Range share;           // the elements of the result that this rank receives
  layout::Buffer output;
  std::size_t input_first = 0;

  // Some elements of a buffer of this type.
  layout::Buffer slice(const layout::Buffer& buffer, const Range& range) const;
  layout::Buffer input_for(const Range& range) const { return slice(input, range.counted_from(input_first)); }
  layout::Buffer output_for(const Range& range) const {
    return slice(output, range.counted_from(share.first));
  }
};

// The elements that a rank of this group receives.
Range share_of(const Collective& op, int rank, std::size_t count);
Vectors vectors_of(Collective& op);

// Whether the elements lie in one GPU allocation, as aligned as a kernel needs them.
bool kernel_can_reduce(const layout::Buffer& buffer, const datatype::Analysis& type);

}  // namespace ferry::coll
