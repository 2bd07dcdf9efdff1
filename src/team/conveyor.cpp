#include "team/conveyor.hpp"

#include <algorithm>

namespace ferry::team {

std::size_t chunk_bytes_for(std::size_t total_bytes) {
  constexpr std::size_t least_worth_cutting = 256 * KiB;
  return std::min(narrow<std::size_t>(Effort::terms().chunk_bytes),
                  std::max(least_worth_cutting, total_bytes / 4));
}

Task<> convey(Effort& effort, Cargo& cargo, std::size_t chunks) {
  struct Slot {
    gpu::Completion copies;
    MPI_Request request = MPI_REQUEST_NULL;
  };
  std::array<Slot, conveyor_slots> slots;
  const auto slot = [&](std::size_t chunk) -> Slot& { return slots.at(chunk % conveyor_slots); };
  // How many chunks have begun each stage.
  std::size_t loaded = 0;
  std::size_t launched = 0;
  std::size_t unloaded = 0;
  std::size_t delivered = 0;
  co_await effort.gate_open();
  co_await Until([&] {
    const std::size_t before = launched + unloaded + delivered;
    while (delivered < unloaded && effort.has_ended(slot(delivered).copies)) ++delivered;
    for (; loaded < std::min(chunks, delivered + conveyor_slots); ++loaded)
      effort.attempt([&] { cargo.load(loaded, slot(loaded).copies); });
    for (; launched < loaded && effort.has_ended(slot(launched).copies); ++launched) {
      slot(launched).request = MPI_REQUEST_NULL;
      effort.check(cargo.launch(launched, &slot(launched).request));
    }
    for (; unloaded < launched && effort.has_ended(slot(unloaded).request); ++unloaded)
      effort.attempt([&] { cargo.unload(unloaded, slot(unloaded).copies); });
    steps_taken += launched + unloaded + delivered - before;
    return delivered == chunks;
  });
}

}  // namespace ferry::team
