#include "transport/selection.hpp"

#include <fmt/format.h>

#include "compat/gpu_aware_mpi.hpp"
#include "gpu/node_gpu_table.hpp"
#include "layout/fused.hpp"
#include "runtime/engine.hpp"
#include "support/settings.hpp"

namespace ferry::transport {
namespace {

#define FERRY_LIST(name) std::pair{Route::name, &name##_route},
constexpr std::array protocols{FERRY_ROUTE_LIST(FERRY_LIST, FERRY_SKIP)};
#undef FERRY_LIST

// If `reasons` is given, it is told why.
void take_first_route(Transfer& transfer, const End& target, std::string* reasons) {
  const Situation situation{
      transfer.ticket,
      target,
      transfer.entry.bytes,
      engine().job.is_local(transfer.peer),
      transfer.refusal != Refusal::none ? std::optional(transfer.entry.route) : std::nullopt,
      layout::sole_context_of(transfer.buffer)};
  const char* first_refusal = nullptr;
  for (const auto& [route, protocol] : protocols) {
    const Selection selection = protocol->select(situation);
    if (selection.serves) {
      if (reasons != nullptr) reasons->insert(0, selection.why);
      transfer.variant = selection.variant;
      return transfer.took(route, first_refusal);
    }
    if (first_refusal == nullptr) first_refusal = selection.why;
    if (reasons != nullptr && selection.why != nullptr)
      *reasons += fmt::format("; not {}: {}", name_of(route), selection.why);
  }
}

// One turn would serve all the messages of a round, so their rows count together.
bool is_quicker_than_turn(double microseconds) {
  static std::uint64_t round = 0;
  static double total = 0;
  if (std::exchange(round, rounds_made()) != rounds_made()) total = 0;
  return microseconds == 0 || (total += microseconds) <= tuning::turn_microseconds;
}

const char* memory_name(const End& end) {
  if (end.on_gpu != 0) return "GPU";
  return end.gpu != 0 ? "pinned" : "host";
}

// Between nodes and without threads, a ticket's send could not finish while its receiver is blocked in the
// host MPI.
bool wants_pinned_tickets(int peer) {
  hear_all();
  return (engine().job.is_local(peer) || engine().job.all_have(Threading::raised)) &&
         !peer_of(peer).receives_on_host;
}

const char* reason_for_no_ticket(SendKind kind, const layout::Buffer& buffer, int peer) {
  const Engine& e = engine();
  const bool takes_tickets = e.job.exchanges_tickets_with(peer) && !e.outlived_world;
  if (takes_tickets && e.helper != nullptr && kind.needs_ticket) return nullptr;
  if (buffer.touches_gpu() && buffer.bytes() <= settings().eager_limit)
    return "no larger than FERRY_EAGER_LIMIT";
  if (kind.buffered) return "a buffered send cannot wait for its receiver";
  if (e.job.solitary() || e.outlived_world) return "faster routes need MPI_Init, and last until MPI_Finalize";
  if (e.helper == nullptr) return "there is no helper thread";
  if (takes_tickets && !buffer.touches_gpu() && !wants_pinned_tickets(peer))
    return "the receiver gains nothing";
  if (e.job.reaches_natively(peer) && buffer.bytes() < settings().native_threshold)
    return "below FERRY_NATIVE_THRESHOLD";
  if (e.job.reaches_natively(peer))
    return "the host MPI cannot be given this memory, or the device pool is full";
  return takes_tickets ? nullptr : "the receiver is in another job, or has no GPU driver or helper thread";
}

}  // namespace

const char* Situation::why_kernel_would_wait() const {
  const End& source = ticket.source;
  if (source.on_gpu == 0 || target.on_gpu == 0 || source.gpu != target.gpu ||
      bytes >= settings().ipc_threshold_same_gpu)
    return nullptr;
  const double by_rows = std::max(source.rows_microseconds, target.rows_microseconds);
  if (gpu::sharing_of(source.gpu) == gpu::Sharing::concurrent)
    return by_rows < tuning::shared_kernel_microseconds && gpu::may_have_no_room(source.gpu)
               ? "the program's kernels leave the GPU no room"
               : nullptr;
  return gpu::ranks_take_turns(source.gpu) && is_quicker_than_turn(by_rows)
             ? "the ranks take turns on one GPU, and this is below FERRY_IPC_THRESHOLD_SAME_GPU"
             : nullptr;
}

const Protocol& protocol_of(Route route) {
  const auto* const found = std::ranges::find(protocols, route, [](const auto& each) { return each.first; });
  if (found == protocols.end()) protocol_error();
  return *found->second;
}

std::string sharing_note(std::uint64_t gpu, std::uint64_t other) {
  const gpu::Sharing sharing = std::min(gpu::sharing_of(gpu), gpu::sharing_of(other));
  return sharing == gpu::Sharing::unknown ? "" : fmt::format("; the ranks are {}", name_of(sharing));
}

void select_route(Transfer& transfer, const End& target) {
  const bool logs = settings().log_routes && transfer.reported;
  std::string reasons;
  take_first_route(transfer, target, logs ? &reasons : nullptr);
  if (transfer.ticket.chunk_tag != 0 && transfer.entry.route != transfer.ticket.route) protocol_error();
  if (logs) {
    say(fmt::format(
        "receive {} B from rank {}, tag {}, {} to {}: {} ({}){}", transfer.entry.bytes, transfer.peer,
        transfer.ticket.tag, memory_name(transfer.ticket.source), memory_name(target),
        name_of(transfer.entry.route), reasons,
        engine().job.is_local(transfer.peer) ? sharing_note(transfer.ticket.source.gpu, target.gpu) : ""));
  }
}

bool start_unanswered(Transfer& transfer) {
  if (engine().job.is_local(transfer.peer)) {
    for (const auto& [route, protocol] : protocols) {
      if (protocol->head_start != nullptr && !transfer.head_start)
        transfer.head_start = protocol->head_start(transfer);
    }
    return false;
  }
  transfer.entry.bytes = transfer.ticket.bytes;
  take_first_route(transfer, {}, nullptr);
  transfer.ticket.route = transfer.entry.route;
  if (const auto start = protocol_of(transfer.entry.route).start_unanswered) start(transfer.ticket);
  return transfer.ticket.chunk_tag != 0;
}

bool passes_natively(const layout::Buffer& buffer, int peer) {
  return engine().job.reaches_natively(peer) && buffer.all_on_gpu() &&
         compat::suits_gpu_aware_mpi(buffer.bytes()) && compat::host_mpi_may_use(buffer.context());
}

SendChoice select_send(SendKind kind, const layout::Buffer& buffer, int peer) {
  if (!kind.buffered && passes_natively(buffer, peer)) {
    const bool as_it_lies = compat::start_for_host_mpi(buffer) != 0;
    staging::Block packed =
        staging::Block::on_device(buffer.bytes(), as_it_lies ? nullptr : buffer.context());
    if (as_it_lies || packed) return {Route::native, why_sent_natively, std::move(packed)};
  }
  const char* const no_ticket = reason_for_no_ticket(kind, buffer, peer);
  if (no_ticket == nullptr) return {};
  return {route_without_ticket(buffer.bytes()), no_ticket};
}

Route route_without_ticket(std::size_t bytes) {
  return bytes <= settings().eager_limit ? Route::eager : Route::staged;
}

std::pair<Route, const char*> select_one_sided(int target, bool is_exported, bool has_context) {
  if (target == engine().job.rank()) return {Route::self, "the rank is its own target"};
  if (const char* const why = why_not_map(target)) return {Route::served, why};
  if (!is_exported) return {Route::served, "the target's memory cannot be mapped"};
  if (!has_context) return {Route::served, "this rank has no GPU memory in the call or the window"};
  return {Route::ipc, "one copy, with the target's memory mapped"};
}

const char* why_not_map(int peer) {
  if (!engine().job.is_local(peer)) return "the other rank is on another node";
  if (!settings().allow_ipc) return "FERRY_ROUTES leaves it out";
  return peer_of(peer).ipc_refusal.lasts() ? "the driver refused it" : nullptr;
}

}  // namespace ferry::transport
