// The Trace Event format, as Perfetto reads it.
#pragma once
#include <functional>
#include <string>

#include "support/profile.hpp"

namespace ferry::report {

// A timeline is its opening, each rank's events, and its closing.
inline constexpr std::string_view timeline_opening = R"({"displayTimeUnit":"ns","traceEvents":[)";
inline constexpr std::string_view timeline_closing = "\n]}\n";

std::string process_event(int rank, std::string_view name);
// With a comma before them. Transfers overlap, so each is a pair of events with a number of its own.
std::string events_of(const Profile& profile, const Profile::Span& span, int rank, std::size_t number);
// Gives all of a rank's in pieces, none of which is empty.
void write_events(const Profile& profile, int rank, const std::function<void(const std::string&)>& write);

}  // namespace ferry::report
