#include "layout/host_copy.hpp"

#include <cstring>

namespace ferry::layout {
namespace {

struct Line {
  Address at;
  std::int64_t step;
};

// A width known to the compiler turns memcpy into single moves. 0 stands for any width.
template <std::size_t Width>
void copy_fixed(Line from, Line to, std::size_t width, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(pointer_to(to.at), pointer_to(from.at), Width == 0 ? width : Width);
    from.at = displaced(from.at, from.step);
    to.at = displaced(to.at, to.step);
  }
}

void copy_blocks(Line from, Line to, std::size_t width, std::size_t count) {
  switch (width) {
    case 1: return copy_fixed<1>(from, to, width, count);
    case 4: return copy_fixed<4>(from, to, width, count);
    case 8: return copy_fixed<8>(from, to, width, count);
    case 16: return copy_fixed<16>(from, to, width, count);
    default: return copy_fixed<0>(from, to, width, count);
  }
}

template <bool Pack>
void move(Address base, const Layout& layout, std::size_t start, std::size_t bytes, Address packed) {
  const auto visit = [&](const Blocks& blocks) {
    const Line spread{displaced(base, blocks.offset), blocks.step};
    const Line dense{packed, static_cast<std::int64_t>(blocks.width)};
    copy_blocks(Pack ? spread : dense, Pack ? dense : spread, blocks.width, blocks.count);
    packed += blocks.width * blocks.count;
  };
  if (!layout.contiguous()) {
    layout.walk(start, bytes, visit);
  } else if (bytes > 0) {
    visit({layout.origin() + static_cast<std::int64_t>(start), bytes, 1, 0});
  }
}

}  // namespace

void pack_on_host(Address base, const Layout& layout, std::size_t start, std::size_t bytes, void* packed) {
  move<true>(base, layout, start, bytes, address_of(packed));
}

void unpack_on_host(Address base, const Layout& layout, std::size_t start, std::size_t bytes,
                    const void* packed) {
  move<false>(base, layout, start, bytes, address_of(packed));
}

}  // namespace ferry::layout
