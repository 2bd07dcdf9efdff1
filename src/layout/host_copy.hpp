// Packing and unpacking with the CPU. Each call moves the packed range [start, start + bytes).
#pragma once
#include "layout/layout.hpp"

namespace ferry::layout {

void pack_on_host(Address base, const Layout& layout, std::size_t start, std::size_t bytes, void* packed);
void unpack_on_host(Address base, const Layout& layout, std::size_t start, std::size_t bytes,
                    const void* packed);

}  // namespace ferry::layout
