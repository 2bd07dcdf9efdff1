#include "collective/part.hpp"

#include <fmt/format.h>

#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::collective {

Part::Part(const Call& of, const Shape& place, const std::optional<Usage>& buffers,
           const team::Occasion& when)
    : call(of), shape(place), usage(buffers), occasion(when), effort(when.team) {
  if (!usage) return;
  const bool blocking = call.timing == Timing::blocking;
  for (const Piece& piece : usage->send) effort.admit(piece.data, blocking);
  for (const Piece& piece : usage->receive) {
    if (piece.read || piece.written) effort.admit(piece.data, blocking);
  }
}

void Part::conclude() {
  if (effort.failed()) std::rethrow_exception(effort.failure());
  if (usage) report(call, *usage, effort.route_taken, effort.why);
  if (usage && usage->touches_gpu)
    effort.record.finish({effort.route_taken, usage->bytes, effort.host_bytes, effort.why});
}

void report(const Call& call, const Usage& usage, Route route, const char* why) {
  if (!usage.touches_gpu) return;
  counters.collectives[route].add();
  if (settings().log_routes)
    say(fmt::format("{} of {} B: {} ({})", call.name, usage.bytes, name_of(route), why));
}

}  // namespace ferry::collective
