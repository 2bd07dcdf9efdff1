// The forms that reports and timelines take. docs/reports.md describes them.
#pragma once
#include <functional>

#include "report/summary.hpp"

namespace ferry::report {

std::string as_table(const Summary& summary);
std::string as_json(const Summary& summary);

// A timeline is its opening, each rank's events, and its closing.
inline constexpr std::string_view timeline_opening = R"({"displayTimeUnit":"ns","traceEvents":[)";
inline constexpr std::string_view timeline_closing = "\n]}\n";
// Gives them in pieces, none of which is empty.
void write_events(const Profile& profile, int rank, const std::function<void(const std::string&)>& write);

}  // namespace ferry::report
