#include "support/settings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>

#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry {
namespace {

// How a setting is read and shown.
struct Form {
  std::string takes;
  // Returns false, and changes nothing, for a bad value.
  std::function<bool(Settings&, std::string_view)> read;
  std::function<std::string(const Settings&)> show;
};

struct Setting {
  std::string name;
  Form form;
  const char* help;
  bool tunable = false;
};

Form size(std::size_t Settings::*field, std::size_t least, std::size_t most) {
  return {
      fmt::format("a size from {} to {}, with a unit such as k or MiB", size_text(least), size_text(most)),
      [=](Settings& settings, std::string_view text) {
        const auto value = parse_size(text);
        if (!value || *value < least || *value > most) return false;
        settings.*field = *value;
        return true;
      },
      [=](const Settings& settings) { return size_text(settings.*field); }};
}

Form number(std::size_t Settings::*field, std::size_t most) {
  return {fmt::format("a whole number from 0 to {}", most),
          [=](Settings& settings, std::string_view text) {
            const auto value = parse_number(text);
            if (!value || *value > most) return false;
            settings.*field = *value;
            return true;
          },
          [=](const Settings& settings) { return std::to_string(settings.*field); }};
}

Form duration(std::chrono::nanoseconds Settings::*field, std::chrono::nanoseconds most) {
  return {fmt::format("0, or a time of up to {}, in us, ms or s", duration_text(most)),
          [=](Settings& settings, std::string_view text) {
            const auto value = parse_duration(text);
            if (!value || *value > most) return false;
            settings.*field = *value;
            return true;
          },
          [=](const Settings& settings) { return duration_text(settings.*field); }};
}

Form on_off(bool Settings::*field) {
  return {"1, on, true or yes, or 0, off, false or no",
          [=](Settings& settings, std::string_view text) {
            const auto value = parse_switch(text);
            if (value) settings.*field = *value;
            return value.has_value();
          },
          [=](const Settings& settings) { return settings.*field ? "on" : "off"; }};
}

bool read_log(Settings& settings, std::string_view text) {
  const auto word = normalized(text);
  const auto on = word == "routes" || word == "none" ? std::optional(word == "routes") : parse_switch(word);
  if (on) settings.log_routes = *on;
  return on.has_value();
}

std::string show_log(const Settings& settings) { return settings.log_routes ? "routes" : "none"; }

bool read_report(Settings& settings, std::string_view text) {
  const auto on = parse_switch(text);
  settings.report = on.value_or(true);
  settings.report_file = on ? "" : text;
  return true;
}

std::string show_report(const Settings& settings) {
  if (!settings.report_file.empty()) return settings.report_file;
  return settings.report ? "on" : "off";
}

Form file(std::string takes, std::string Settings::*field) {
  return {std::move(takes),
          [=](Settings& settings, std::string_view text) {
            settings.*field = text;
            return true;
          },
          field};
}

// The first word for a value is the one shown.
template <class Value>
Form one_of(std::string takes, Value Settings::*field,
            const std::vector<std::pair<std::string, Value>>& words) {
  using Word = std::pair<std::string, Value>;
  return {std::move(takes),
          [=](Settings& settings, std::string_view text) {
            const auto found = std::ranges::find(words, normalized(text), &Word::first);
            if (found != words.end()) settings.*field = found->second;
            return found != words.end();
          },
          [=](const Settings& settings) {
            return std::ranges::find(words, settings.*field, &Word::second)->first;
          }};
}

constexpr std::array optional_routes{
    std::pair{"self", &Settings::allow_self}, std::pair{"mailbox", &Settings::allow_mailbox},
    std::pair{"ipc", &Settings::allow_ipc}, std::pair{"shared", &Settings::allow_shared}};

bool read_routes(Settings& settings, std::string_view text) {
  auto words = words_of(text);
  const bool all = std::erase(words, "all") > 0;
  Settings read = settings;
  for (const auto& [name, allowed] : optional_routes) read.*allowed = std::erase(words, name) > 0 || all;
  for (const char* always : {"eager", "staged", "none"}) std::erase(words, always);
  for (const auto& [name, allowed] : optional_routes) {
    if (words.empty()) settings.*allowed = read.*allowed;
  }
  return words.empty();
}

std::string show_routes(const Settings& settings) {
  std::vector<std::string> names;
  for (const auto& [name, allowed] : optional_routes) {
    if (settings.*allowed) names.emplace_back(name);
  }
  if (names.size() == optional_routes.size()) return "all";
  return names.empty() ? "none" : join(names, ",");
}

Form choice(Choice Settings::*field) {
  return {
      "auto, on or off",
      [=](Settings& settings, std::string_view text) {
        const auto on = parse_switch(text);
        if (!on && normalized(text) != "auto") return false;
        settings.*field = !on ? Choice::automatic : *on ? Choice::on : Choice::off;
        return true;
      },
      [=](const Settings& settings) {
        return settings.*field == Choice::automatic ? "auto" : settings.*field == Choice::on ? "on" : "off";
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

std::vector<Setting> make_table() {
  constexpr std::size_t huge = 1024 * GiB;
  constexpr bool tunable = true;
  // The payload of a ticketed message must cover the ticket that it replaces, hence 128 B.
  return {
      {"FERRY_LOG", {"routes or none", read_log, show_log}, "Print each GPU message's route and the reason"},
      {"FERRY_REPORT",
       {"on, off or a file", read_report, show_report},
       "Print a report at the end; a file name also writes it as JSON"},
      {"FERRY_TRACE", file("a file", &Settings::trace_file), "The file for a timeline of all ranks"},
      {"FERRY_CONFIG", file("a file, or none", &Settings::config_file), "The file that `ferry tune` wrote"},
      {"FERRY_STREAM",
       one_of("default, per-thread or none", &Settings::stream,
              {{"default", Followed::default_stream},
               {"per-thread", Followed::per_thread},
               {"none", Followed::none}}),
       "The stream that MPI calls wait for, unless a thread names one"},
      {"FERRY_GPU",
       one_of("auto, cuda or hip", &Settings::gpu,
              {{"auto", Toolkit::automatic},
               {"cuda", Toolkit::cuda},
               {"hip", Toolkit::hip},
               {"rocm", Toolkit::hip}}),
       "Whose GPUs to serve"},
      {"FERRY_ROUTES",
       {"all, none, or a list of self, mailbox, ipc and shared", read_routes, show_routes},
       "The routes that may be used on a node",
       tunable},
      {"FERRY_EAGER_LIMIT", size(&Settings::eager_limit, 128, GiB),
       "The largest GPU message sent as ordinary data", tunable},
      {"FERRY_MAILBOX_LIMIT", size(&Settings::mailbox_limit, 0, huge),
       "The largest message for mailbox, which has a bound of its own too", tunable},
      {"FERRY_IPC_THRESHOLD", size(&Settings::ipc_threshold, 0, huge), "The smallest message for ipc",
       tunable},
      {"FERRY_IPC_THRESHOLD_SAME_GPU", size(&Settings::ipc_threshold_same_gpu, 0, huge),
       "The smallest message for ipc while two ranks take turns on one GPU", tunable},
      {"FERRY_PINNED_THRESHOLD", size(&Settings::pinned_threshold, 128, huge),
       "The smallest message from pinned host memory that Ferry routes", tunable},
      {"FERRY_COLLECTIVE_THRESHOLD", size(&Settings::collective_threshold, 1, huge),
       "The smallest block for which a collective stays on the GPU", tunable},
      {"FERRY_NCCL", choice(&Settings::nccl), "Whether collectives use NCCL", tunable},
      {"FERRY_NCCL_THRESHOLD", size(&Settings::nccl_threshold, 0, huge),
       "The smallest block for which `auto` uses NCCL", tunable},
      {"FERRY_NATIVE", choice(&Settings::native), "Whether the host MPI is handed GPU memory between nodes",
       tunable},
      {"FERRY_NATIVE_THRESHOLD", size(&Settings::native_threshold, 0, huge),
       "The smallest message that it is handed; 0 lets Ferry choose", tunable},
      {"FERRY_CHUNK_SIZE", size(&Settings::chunk_size, 4 * KiB, 8 * MiB),
       "The largest chunk that goes through host memory", tunable},
      {"FERRY_PINNED_POOL", size(&Settings::pinned_pool, MiB, huge), "The most host memory that a rank pins"},
      {"FERRY_DEVICE_POOL", size(&Settings::device_pool, MiB, huge),
       "The most GPU memory that a rank takes in each context"},
      {"FERRY_KERNEL_WAIT", duration(&Settings::kernel_wait, std::chrono::minutes(1)),
       "How long a kernel waits for data before the host takes over; 0 for no such kernels"},
      {"FERRY_WAIT_LIMIT", duration(&Settings::wait_limit, std::chrono::hours(24)),
       "How long a receive or a stream waits for data that has been announced; 0 for no limit"},
      {"FERRY_WAIT_WARNING", duration(&Settings::wait_warning, std::chrono::hours(24)),
       "How long a call or a stream waits before the rank says what for; 0 for never"},
      {"FERRY_HELPER_THREAD", on_off(&Settings::helper_thread),
       "Whether a thread moves messages on; without it all are staged"},
      {"FERRY_ASYNC_PROGRESS", on_off(&Settings::async_progress),
       "Whether that thread also works between nodes, which needs MPI_THREAD_MULTIPLE"},
      {"FERRY_RANKS_PER_NODE", number(&Settings::ranks_per_node, 1000000),
       "For testing: treat a machine as nodes of this many ranks"},
      {"FERRY_SIM_DEVICES", number(&Settings::sim_devices, 16), "The number of simulated GPUs"},
      {"FERRY_SIM_MPS", on_off(&Settings::sim_mps), "Whether ranks that share a simulated GPU run at once"},
      {"FERRY_SIM_PEER_ACCESS", on_off(&Settings::sim_peer_access),
       "Whether simulated GPUs reach each other"},
      {"FERRY_SIM_FAIL",
       {"a list of driver calls, each as NAME or NAME:N", read_sim_fail, &Settings::sim_fail},
       "Calls that the simulator fails"},
  };
}

const std::vector<Setting>& table() {
  static const auto* const all = new std::vector(make_table());
  return *all;
}

const Setting& nearest_setting(const std::string& name) {
  const auto distance = [&](const Setting& s) { return edit_distance(normalized(s.name), normalized(name)); };
  return *std::ranges::min_element(table(), {}, distance);
}

std::string why_unknown(const std::string& name, const Setting& nearest) {
  if (normalized(name) == normalized(nearest.name)) return {};
  return fmt::format("{} is not a setting; did you mean {}?", name, nearest.name);
}

void read_entry(Settings& settings, const std::string& name, const std::string& value) {
  const Setting& nearest = nearest_setting(name);
  if (std::string why = why_unknown(name, nearest); !why.empty()) {
    settings.complaints.push_back(std::move(why));
  } else if (normalized(value).empty()) {
    return;
  } else if (nearest.form.read(settings, value)) {
    settings.given.insert(nearest.name);
  } else {
    settings.complaints.push_back(
        fmt::format("{}='{}' is ignored: it takes {}", nearest.name, value, nearest.form.takes));
  }
}

// What kernels and the host see of each other's writes has not been tested on an AMD GPU.
Settings defaults_for(Toolkit toolkit) {
  Settings defaults;
  if (vendor_of(toolkit).is_hip) defaults.kernel_wait = {};
  return defaults;
}

// Like all of Ferry's process-wide state it is never destroyed: MPI may be called during exit.
Settings& process_settings() {
  static Settings* const current = [] {
    std::vector<std::string> environment;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
      environment.emplace_back(*entry);
    return new Settings(read_settings(environment));
  }();
  return *current;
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
  if (!settings.given.contains("FERRY_KERNEL_WAIT"))
    settings.kernel_wait = defaults_for(settings.gpu).kernel_wait;
  return settings;
}

std::vector<SettingText> describe_settings(const Settings& current) {
  const Settings defaults = defaults_for(current.gpu);
  std::vector<SettingText> texts;
  for (const auto& [name, form, help, tunable] : table())
    texts.push_back({name, form.show(defaults), form.show(current), form.takes, help, tunable});
  return texts;
}

const Settings& settings() { return process_settings(); }

std::string why_not_tunable(const std::string& name, const std::string& value) {
  const Setting& nearest = nearest_setting(name);
  if (std::string why = why_unknown(name, nearest); !why.empty()) return why;
  if (!nearest.tunable) return nearest.name + " can be set only in the environment";
  Settings trial;
  return !value.empty() && nearest.form.read(trial, value) ? ""
                                                           : nearest.name + " takes " + nearest.form.takes;
}

void tune_settings(std::span<const std::string> entries, Precedence precedence) {
  for (const std::string& entry : entries) {
    const auto equals = entry.find('=');
    const Setting& setting = nearest_setting(entry.substr(0, equals));
    if (setting.tunable &&
        (precedence == Precedence::above_variables || !settings().given.contains(setting.name)))
      setting.form.read(process_settings(), entry.substr(equals + 1));
  }
}

}  // namespace ferry
