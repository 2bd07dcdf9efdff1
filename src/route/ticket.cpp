#include "route/ticket.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "layout/copy.hpp"

namespace ferry::route {

End end_of(const layout::Buffer& buffer) {
  constexpr double most_copy_engine_microseconds = 20;
  End end;
  if (const gpu::Context* context = buffer.context()) end.gpu = context->gpu();
  if (!buffer.touches_gpu()) return end;
  end.on_gpu = 1;
  end.exportable =
      std::ranges::all_of(buffer.runs(), [](const layout::Run& run) { return run.memory.exportable; }) ? 1
                                                                                                       : 0;
  end.scattered = layout::copy_engine_microseconds(buffer.layout()) > most_copy_engine_microseconds ? 1 : 0;
  return end;
}

}  // namespace ferry::route
