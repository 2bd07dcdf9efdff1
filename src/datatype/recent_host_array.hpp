// A thread's next buffer in one kind of call is mostly like its last. This knows such a one for an array in
// host memory with a few instructions, for as long as the driver's answer about its page holds.
#pragma once
#include <optional>

#include "datatype/data.hpp"
#include "gpu/memory.hpp"

namespace ferry::datatype {

class RecentHostArray {
 public:
  // 0 if it is not sure. The type is predefined and dense, keeps any bits, and divides 32 bytes.
  // The buffer must be one that its call uses.
  [[gnu::always_inline]] std::size_t bytes_of(const Data& data, LazyTicks& now) {
    if (data.type != type_ || data.count <= 0 || data.count > INT32_MAX ||
        !page_.still_holds(address_of(data.pointer), now))
      return 0;
    return static_cast<std::size_t>(data.count) * element_bytes_;
  }
  bool pinned() const { return page_.kind == gpu::Kind::pinned; }

  // For a buffer that has just been found in host memory. It asks nobody.
  [[gnu::noinline]] void note(const Data& data) {
    const Analysis* const type = if_known_predefined(data.type);
    if (type == nullptr || data.pointer == nullptr || data.count <= 0 || !type->dense() ||
        !type->keeps_bits || !std::has_single_bit(type->layout.bytes()) || type->layout.bytes() > 32)
      return;
    page_ = gpu::recent_page(address_of(data.pointer));
    type_ = data.type;
    element_bytes_ = type->layout.bytes();
  }

 private:
  gpu::HostPage page_;
  MPI_Datatype type_{};
  std::size_t element_bytes_ = 0;
};

}  // namespace ferry::datatype
