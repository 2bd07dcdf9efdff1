#include "support/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry {
namespace {

constexpr std::string_view variable_prefix = "ferry_";
constexpr std::size_t most_complaints = 20;

struct Line {
  std::size_t number;
  std::string name, value;  // normalized; both are empty if it has no =
};

// Those that are neither blank nor only a comment.
std::vector<Line> lines_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::istringstream stream(
      std::string(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0)));
  std::vector<Line> lines;
  std::size_t number = 0;
  for (std::string line; std::getline(stream, line);) {
    ++number;
    line = normalized(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    const auto equals = line.find('=');
    Line& added = lines.emplace_back(Line{number, {}, {}});
    if (equals != std::string::npos)
      added = {number, normalized(line.substr(0, equals)), normalized(line.substr(equals + 1))};
  }
  return lines;
}

// Empty if the settings are for this machine.
std::string why_not_for(const Machine& machine, const std::vector<Line>& lines) {
  const auto format = std::ranges::find(lines, "format", &Line::name);
  if (format == lines.end()) return fmt::format("it has no line `format = {}`", config_format);
  if (parse_number(format->value) != config_format)
    return fmt::format("line {} gives format '{}', and this Ferry reads format {}", format->number,
                       format->value, config_format);
  for (const auto& [number, name, value] : lines) {
    const auto own = machine.find(name);
    if (own != machine.end() && words_of(own->second) != words_of(value))
      return fmt::format("it was made with {} '{}', and this job has '{}'; run `ferry tune` here", name,
                         value, own->second);
  }
  return {};
}

Config ignored(const std::string& name, const std::string& cause) {
  return {{}, {fmt::format("{} is ignored, and the defaults apply: {}", name, cause)}};
}

}  // namespace

std::filesystem::path config_file(const std::filesystem::path& tree) {
  const std::string& named = settings().config_file;
  if (normalized(named) == "none" || parse_switch(named) == false) return {};
  if (!named.empty()) return named;
  std::error_code unreadable;
  const std::filesystem::path installed = tree / "etc/ferry.conf";
  return !tree.empty() && exists(installed, unreadable) ? installed : "";
}

Config parse_config(const std::string& name, std::string_view text, const Machine& machine) {
  if (text.find('\0') != std::string_view::npos)
    return ignored(name, "it is not UTF-8 text; save it as that");
  const std::vector<Line> lines = lines_of(text);
  if (const std::string why = why_not_for(machine, lines); !why.empty()) return ignored(name, why);
  Config config;
  for (const auto& [number, key, value] : lines) {
    if (key == "format" || machine.contains(key)) continue;
    const std::string variable = key.starts_with(variable_prefix) ? key : std::string(variable_prefix) + key;
    const std::string why =
        key.empty() ? "it is not of the form NAME = VALUE" : why_not_tunable(variable, value);
    if (why.empty()) config.entries.push_back(fmt::format("{}={}", variable, value));
    if (!why.empty() && config.complaints.size() < most_complaints)
      config.complaints.push_back(fmt::format("{}, line {}, is ignored: {}", name, number, why));
  }
  return config;
}

Config read_config(const std::filesystem::path& file, const Machine& machine) {
  std::error_code failure;
  const std::uintmax_t bytes = file_size(file, failure);  // which fails for a pipe, where reading could wait
  if (failure)
    return ignored(file, failure == std::errc::not_supported ? "it is not a plain file" : failure.message());
  if (bytes > MiB) return ignored(file, "it is larger than 1 MiB");
  std::string text(bytes, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), static_cast<std::streamsize>(bytes)))
    return ignored(file, std::generic_category().message(errno));
  return parse_config(file, text, machine);
}

std::string config_text(const Machine& machine, const std::vector<std::string>& entries,
                        const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& line : split(join(notes, "\n"), '\n')) text += "# " + line + "\n";
  text += fmt::format("format = {}\n\n# On a machine that differs in one of these, Ferry ignores the file.\n",
                      config_format);
  for (const auto& [name, value] : machine) text += fmt::format("{} = {}\n", name, value);
  text += "\n# An environment variable of the same name overrides each of these.\n";
  for (const std::string& entry : entries) {
    const auto equals = entry.find('=');
    text += fmt::format("{} = {}\n", entry.substr(0, equals), entry.substr(equals + 1));
  }
  return text;
}

}  // namespace ferry
