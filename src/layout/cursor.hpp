#pragma once
#include <optional>

#include "gpu/context.hpp"
#include "layout/layout.hpp"

namespace ferry::layout {

// A layout in the form that kernels follow. Its table goes to the GPU on first use and stays for
// as long as the table lives. Empty if the GPU has no room for it. May give up the lock.
std::optional<gpu::Cursor> cursor_for(Address base, const Layout& layout, std::size_t start,
                                      gpu::Context& context);

}  // namespace ferry::layout
