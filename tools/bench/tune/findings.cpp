#include "findings.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "support/numbers.hpp"
#include "support/text.hpp"

namespace ferry::tune {
namespace {

constexpr int name_width = 38;

std::string time_text(double microseconds) {
  return std::isinf(microseconds) ? "wrong"
                                  : fmt::format("{:.{}f}", microseconds, microseconds < 100 ? 1 : 0);
}

}  // namespace

std::string table_of_routes(const Timer& timer) {
  constexpr std::array<std::size_t, 8> shown{KiB,       4 * KiB, 16 * KiB, 64 * KiB,
                                             256 * KiB, MiB,     4 * MiB,  16 * MiB};
  std::string out = fmt::format("{:{}}", "Routes, in microseconds", name_width);
  for (const std::size_t bytes : shown) out += fmt::format("{:>9}", size_text(bytes));
  for (const auto& [traffic, routes] : timer.best()) {
    out += "\n  " + traffic;
    for (const auto& [route, times] : routes) {
      out += fmt::format("\n    {:{}}", route, name_width - 4);
      for (const std::size_t bytes : shown)
        out += fmt::format("{:>9}", times.contains(bytes) ? time_text(times.at(bytes)) : "-");
    }
  }
  return out + "\n";
}

std::string table_of_values(const Values& before, const Values& after) {
  std::string out = "Settings\n";
  for (const auto& [name, value] : after) {
    const std::string& usual = before.at(name);
    out += fmt::format("  {:{}}{}{}\n", name, name_width - 2, value,
                       usual == value ? "" : "  (the default is " + usual + ")");
  }
  return out;
}

std::string table_of_gains(const std::vector<Gain>& gains) {
  std::string out = fmt::format("{:{}}{:>9}{:>9}{:>9}{:>10}{:>11}\n", "Gain, in microseconds", name_width,
                                "size", "before", "tuned", "speed-up", "MPI alone");
  double logarithms = 0;
  for (const auto& [traffic, timings] : gains) {
    const double speed_up = timings[0].microseconds / timings[1].microseconds;
    logarithms += std::log(speed_up);
    out += fmt::format("  {:{}}{:>9}{:>9}{:>9}{:>10.2f}{:>11}\n", traffic.name(), name_width - 2,
                       size_text(traffic.bytes), time_text(timings[0].microseconds),
                       time_text(timings[1].microseconds), speed_up,
                       timings.size() > 2 ? time_text(timings[2].microseconds) : "-");
  }
  if (gains.empty()) return "The gain was not measured.\n";
  return out + fmt::format("The speed-up has a geometric mean of {:.2f}.\n",
                           std::exp(logarithms / static_cast<double>(gains.size())));
}

}  // namespace ferry::tune
