#include "support/settings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "support/text.hpp"

namespace ferry {
namespace {

struct Setting {
  std::string name;
  std::string takes;
  // Returns false, and changes nothing, for a bad value.
  std::function<bool(Settings&, std::string_view)> read;
};

Setting size(const char* name, std::size_t Settings::*field, std::size_t least, std::size_t most) {
  return {name, fmt::format("a size from {} to {}, such as 64k or 2 MiB", size_text(least), size_text(most)),
          [=](Settings& settings, std::string_view text) {
            const auto value = parse_size(text);
            if (!value || *value < least || *value > most) return false;
            settings.*field = *value;
            return true;
          }};
}

Setting number(const char* name, std::size_t Settings::*field, std::size_t most) {
  return {name, fmt::format("a whole number from 0 to {}", most),
          [=](Settings& settings, std::string_view text) {
            const auto value = parse_number(text);
            if (!value || *value > most) return false;
            settings.*field = *value;
            return true;
          }};
}

Setting on_off(const char* name, bool Settings::*field) {
  return {name, "1, on, true or yes, or 0, off, false or no", [=](Settings& settings, std::string_view text) {
            const auto value = parse_switch(text);
            if (value) settings.*field = *value;
            return value.has_value();
          }};
}

bool read_log(Settings& settings, std::string_view text) {
  const auto word = normalized(text);
  const auto on = word == "routes" || word == "none" ? std::optional(word == "routes") : parse_switch(word);
  if (on) settings.log_routes = *on;
  return on.has_value();
}

bool read_report(Settings& settings, std::string_view text) {
  const auto on = parse_switch(text);
  settings.report = on.value_or(true);
  settings.report_file = on ? "" : text;
  return true;
}

bool read_trace(Settings& settings, std::string_view text) {
  settings.trace_file = text;
  return true;
}

bool read_routes(Settings& settings, std::string_view text) {
  auto words = words_of(text);
  const bool all = std::erase(words, "all") > 0;
  const bool self = std::erase(words, "self") > 0;
  const bool ipc = std::erase(words, "ipc") > 0;
  const bool shared = std::erase(words, "shared") > 0;
  for (const char* always : {"eager", "staged", "none"}) std::erase(words, always);
  if (!words.empty()) return false;
  settings.allow_self = all || self;
  settings.allow_ipc = all || ipc;
  settings.allow_shared = all || shared;
  return true;
}

Setting choice(const char* name, Choice Settings::*field) {
  return {name, "auto, on or off", [=](Settings& settings, std::string_view text) {
            const auto on = parse_switch(text);
            if (!on && normalized(text) != "auto") return false;
            settings.*field = !on ? Choice::automatic : *on ? Choice::on : Choice::off;
            return true;
          }};
}

bool read_sim_fail(Settings& settings, std::string_view text) {
  for (const std::string& word : words_of(text)) {
    const auto colon = word.find(':');
    if (!word.starts_with("cu") || (colon != std::string::npos && !parse_number(word.substr(colon + 1)))) {
      return false;
    }
  }
  settings.sim_fail = text;
  return true;
}

std::vector<Setting> table() {
  constexpr std::size_t huge = 1024 * GiB;
  // The payload of a ticketed message must cover the ticket that it replaces, hence 128 B.
  return {
      {"FERRY_LOG", "routes or none", read_log},
      {"FERRY_REPORT", "on, off or a file", read_report},
      {"FERRY_TRACE", "a file", read_trace},
      {"FERRY_ROUTES", "all, none, or a list of self, ipc and shared", read_routes},
      size("FERRY_EAGER_LIMIT", &Settings::eager_limit, 128, GiB),
      size("FERRY_IPC_THRESHOLD", &Settings::ipc_threshold, 0, huge),
      size("FERRY_IPC_THRESHOLD_SAME_GPU", &Settings::ipc_threshold_same_gpu, 0, huge),
      size("FERRY_PINNED_THRESHOLD", &Settings::pinned_threshold, 128, huge),
      size("FERRY_COLLECTIVE_THRESHOLD", &Settings::collective_threshold, 1, huge),
      choice("FERRY_NCCL", &Settings::nccl),
      choice("FERRY_NATIVE", &Settings::native),
      size("FERRY_CHUNK_SIZE", &Settings::chunk_size, 4 * KiB, 8 * MiB),
      size("FERRY_PINNED_POOL", &Settings::pinned_pool, MiB, huge),
      size("FERRY_DEVICE_POOL", &Settings::device_pool, MiB, huge),
      on_off("FERRY_HELPER_THREAD", &Settings::helper_thread),
      number("FERRY_RANKS_PER_NODE", &Settings::ranks_per_node, 1000000),
      number("FERRY_SIM_DEVICES", &Settings::sim_devices, 16),
      {"FERRY_SIM_FAIL", "a list of driver calls, each as NAME or NAME:N", read_sim_fail},
  };
}

void read_entry(Settings& settings, const std::string& name, const std::string& value) {
  const auto known = table();
  const auto distance = [&](const Setting& s) { return edit_distance(normalized(s.name), normalized(name)); };
  const Setting& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) > 0) {
    settings.complaints.push_back(fmt::format("{} is not a setting; did you mean {}?", name, nearest.name));
  } else if (!normalized(value).empty() && !nearest.read(settings, value)) {
    settings.complaints.push_back(
        fmt::format("{}='{}' is ignored: it takes {}", nearest.name, value, nearest.takes));
  }
}

}  // namespace

Settings read_settings(std::span<const std::string> environment) {
  Settings settings;
  for (const std::string& entry : environment) {
    const auto equals = entry.find('=');
    if (equals != std::string::npos && normalized(entry.substr(0, equals)).starts_with("ferry_")) {
      read_entry(settings, entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return settings;
}

std::vector<std::string> setting_names() {
  std::vector<std::string> names;
  for (const Setting& setting : table()) names.push_back(setting.name);
  return names;
}

const Settings& settings() {
  // Like all of Ferry's process-wide state it is never destroyed: MPI may be called during exit.
  static const Settings* const current = [] {
    std::vector<std::string> environment;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
      environment.emplace_back(*entry);
    return new Settings(read_settings(environment));
  }();
  return *current;
}

}  // namespace ferry
