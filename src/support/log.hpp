#pragma once
#include <string>
#include <string_view>

namespace ferry {

void set_log_rank(int rank);
// Writes one line to standard error, in one piece.
void say(std::string_view line);
// Says `line` only the first time that `topic` comes up.
void say_once(const std::string& topic, std::string_view line);

}  // namespace ferry
