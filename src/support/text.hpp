// The forms that settings take, and that sizes are shown in.
#pragma once
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// Lower case, without surrounding white space.
std::string normalized(std::string_view text);
// The normalized words of a list separated by commas or spaces.
std::vector<std::string> words_of(std::string_view text);
// The pieces between separators, as they are. Empty ones are left out.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
// Up to the first line break, comma or #, with single spaces.
std::string first_phrase(std::string_view text);

std::optional<bool> parse_switch(std::string_view text);
std::optional<std::size_t> parse_number(std::string_view text);
// "4096", "64k", "1.5 MiB". Every suffix is a power of 1024.
std::optional<std::size_t> parse_size(std::string_view text);
std::string size_text(std::size_t bytes);

// Such as "200us" or "1.5 s". Only 0 goes without a unit.
std::optional<std::chrono::nanoseconds> parse_duration(std::string_view text);
std::string duration_text(std::chrono::nanoseconds time);

std::size_t edit_distance(std::string_view a, std::string_view b);

}  // namespace ferry
