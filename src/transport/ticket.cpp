#include "transport/ticket.hpp"

#include <bit>

#include "gpu/context.hpp"
#include "layout/copy.hpp"
#include "runtime/engine.hpp"
#include "transport/remote_buffer.hpp"

namespace ferry::transport {

End end_of(const layout::Buffer& buffer) {
  End end;
  if (const gpu::Context* context = buffer.context()) end.gpu = context->gpu();
  if (!buffer.touches_gpu()) return end;
  end.on_gpu = 1;
  if (const gpu::ExportKind kind = export_kind_of(buffer); kind != gpu::ExportKind::none)
    end.mappable = kind == gpu::ExportKind::ipc ? Mappable::by_handle : Mappable::by_descriptors;
  if (buffer.layout().contiguous()) return end;
  const double by_rows = layout::copy_engine_microseconds(buffer.layout());
  end.scattered = by_rows > tuning::most_copy_engine_microseconds ? 1 : 0;
  end.rows_microseconds = static_cast<std::uint32_t>(std::min<double>(by_rows, UINT32_MAX));
  return end;
}

std::uint64_t Ticket::digest() const {
  const auto words = std::bit_cast<std::array<std::uint64_t, ticket_bytes / sizeof(std::uint64_t)>>(*this);
  std::uint64_t sum = 1;
  for (std::size_t i = secret.size(); i + 1 < words.size(); ++i)
    sum = std::rotl(sum ^ words[i], 29) * 0x9E3779B97F4A7C15;
  return sum;
}

Ticket error_ticket_for(std::uint64_t bytes, int sender) {
  Ticket ticket;
  ticket.secret = error_secret;
  ticket.bytes = bytes;
  ticket.sender = sender;
  return ticket;
}

std::optional<Ticket> read_ticket(const void* bytes) {
  const Job& job = engine().job;
  Ticket ticket;
  std::memcpy(&ticket, bytes, sizeof ticket);
  const bool is_expected = ticket.secret == job.secret() ? job.exchanges_tickets_with(ticket.sender)
                                                         : ticket.secret == error_secret && ticket.topic == 0;
  if (!is_expected || ticket.checksum != ticket.digest()) return std::nullopt;
  ticket.secret = {};
  return ticket;
}

}  // namespace ferry::transport
