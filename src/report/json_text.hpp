#pragma once
#include <fmt/format.h>

#include <string>

namespace ferry::report {

inline std::string json_text(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    const bool is_special = c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ';
    out += is_special ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
  }
  return out + '"';
}

}  // namespace ferry::report
