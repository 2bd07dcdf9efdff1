#include "support/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iterator>
#include <numeric>
#include <sstream>

namespace ferry {
namespace {

constexpr std::array time_units{std::pair{"s", 1e9}, std::pair{"ms", 1e6}, std::pair{"us", 1e3}};

}  // namespace

std::string normalized(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const auto first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  std::string result(text.substr(first, text.find_last_not_of(space) - first + 1));
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const auto length = std::min(text.find_first_of(", \t"), text.size());
    if (auto word = normalized(text.substr(0, length)); !word.empty()) words.push_back(std::move(word));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const auto length = std::min(text.find(separator), text.size());
    if (length > 0) pieces.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

std::string first_phrase(std::string_view text) {
  std::istringstream words(std::string(text.substr(0, text.find_first_of("\n,#"))));
  return join({std::istream_iterator<std::string>(words), {}}, " ");
}

std::optional<bool> parse_switch(std::string_view text) {
  const auto word = normalized(text);
  if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "off" || word == "false" || word == "no") return false;
  return std::nullopt;
}

std::optional<std::size_t> parse_number(std::string_view text) {
  const auto word = normalized(text);
  std::size_t value = 0;
  const auto [end, status] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (status != std::errc{} || end != word.data() + word.size()) return std::nullopt;
  return value;
}

std::optional<std::size_t> parse_size(std::string_view text) {
  const auto word = normalized(text);
  double value = 0;
  const auto [end, status] =
      std::from_chars(word.data(), word.data() + word.size(), value, std::chars_format::fixed);
  if (status != std::errc{}) return std::nullopt;
  const auto unit = normalized(end);
  if (!unit.empty() && unit != "b") {
    const auto power = std::string_view("kmgt").find(unit[0]);
    const auto rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib"))
      return std::nullopt;
    value = std::ldexp(value, 10 * static_cast<int>(power + 1));
  }
  if (!(value >= 0 && value < 0x1p62) || value != std::floor(value)) return std::nullopt;
  return static_cast<std::size_t>(value);
}

std::string size_text(std::size_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes > 0 && bytes % 1024 == 0 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return fmt::format("{} {}", bytes, units[unit]);
}

std::optional<std::chrono::nanoseconds> parse_duration(std::string_view text) {
  const auto word = normalized(text);
  double value = 0;
  const auto [end, status] = std::from_chars(word.data(), word.data() + word.size(), value);
  const auto unit = normalized(end);
  if (status != std::errc{} || !(value >= 0 && value < 1e9)) return std::nullopt;
  if (value == 0 && unit.empty()) return std::chrono::nanoseconds(0);
  for (const auto& [name, length] : time_units) {
    if (unit == name) return std::chrono::nanoseconds(std::llround(value * length));
  }
  return std::nullopt;
}

std::string duration_text(std::chrono::nanoseconds time) {
  const auto count = static_cast<double>(time.count());
  if (count == 0) return "0";
  const auto* const unit = std::find_if(time_units.begin(), time_units.end() - 1,
                                        [&](const auto& each) { return count >= each.second; });
  return fmt::format("{:g} {}", count / unit->second, unit->first);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace ferry
