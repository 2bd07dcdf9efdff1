#include "transport/ticket.hpp"

#include "gpu/context.hpp"
#include "layout/copy.hpp"
#include "runtime/engine.hpp"

namespace ferry::transport {

End end_of(const layout::Buffer& buffer) {
  End end;
  if (const gpu::Context* context = buffer.context()) end.gpu = context->gpu();
  if (!buffer.touches_gpu()) return end;
  end.on_gpu = 1;
  end.exportable =
      std::ranges::all_of(buffer.runs(), [](const layout::Run& run) { return run.memory.exportable; }) ? 1
                                                                                                       : 0;
  end.scattered =
      layout::copy_engine_microseconds(buffer.layout()) > tuning::most_copy_engine_microseconds ? 1 : 0;
  return end;
}

std::optional<Ticket> take_ticket(void* bytes) {
  const Job& job = engine().job;
  if (!job.takes_tickets() || std::memcmp(bytes, job.secret().data(), sizeof(Secret)) != 0)
    return std::nullopt;
  Ticket ticket;
  std::memcpy(&ticket, bytes, sizeof ticket);
  if (!job.exchanges_tickets_with(ticket.sender)) return std::nullopt;
  explicit_bzero(bytes, sizeof(Secret));
  ticket.secret = {};
  return ticket;
}

}  // namespace ferry::transport
