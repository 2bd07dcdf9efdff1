#pragma once
#include <fmt/format.h>

#include <string>

namespace ferry::report {

inline std::string json_text(std::string_view text) {
  std::string out = "\"";
  for (const char c : text)
    out +=
        c == '"' || c == '\\' || (c >= 0 && c < ' ') ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
  return out + '"';
}

}  // namespace ferry::report
