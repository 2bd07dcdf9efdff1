#include "mpi/hex.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>

namespace ferry::mpi {
namespace {

std::optional<std::size_t> number_in_base(std::string_view digits, int base) {
  std::size_t number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string encode_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02X}", std::to_integer<unsigned>(byte));
  return text;
}

bool decode_hex(std::string_view text, std::span<std::byte> bytes) {
  while (text.size() >= 2) {
    const bool is_run = text.front() == '[';
    const std::size_t last = is_run ? text.find(']') : 1;
    if (last == std::string_view::npos) return false;
    const auto count = is_run ? number_in_base(text.substr(1, last - 1), 10) : 1;
    const auto value = is_run ? 0 : number_in_base(text.substr(0, 2), 16);
    if (!count || !value || *count > bytes.size()) return false;
    std::ranges::fill(bytes.first(*count), static_cast<std::byte>(*value));
    bytes = bytes.subspan(*count);
    text.remove_prefix(last + 1);
  }
  return text.empty() && bytes.empty();
}

}  // namespace ferry::mpi
